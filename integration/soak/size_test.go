package soak

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pool/pool"
)

// sizeMonitor checks a pool's connection count against its max size. After the max size is
// lowered the count may exceed it, but must not increase.
type sizeMonitor struct {
	pool *pool.Connector

	mu        sync.Mutex // serializes samples and resizes
	last      int
	violation *pool.Stats
}

func countConnections(s pool.Stats) int {
	return s.Idle + s.Active + s.Opening + s.Checking + s.Closing
}

func (w *sizeMonitor) checkCount() {
	w.mu.Lock()
	defer w.mu.Unlock()
	stats := w.pool.Stats()
	if countConnections(stats) > max(stats.MaxSize, w.last) {
		w.violation = new(stats)
	}
	w.last = countConnections(stats)
}

func (w *sizeMonitor) setMaxSize(n int) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	// Since the last sample, the count may have risen as far as the old max.
	w.last = max(w.last, w.pool.Stats().MaxSize)
	return w.pool.SetMaxSize(n)
}

func (b *bank) assertMaxSizeHeld(t *testing.T) {
	assert.Nil(t, b.sizeMonitor.violation, "the connection count exceeded the max size")
}
