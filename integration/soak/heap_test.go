package soak

import (
	"context"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	heapSamples = 30
	// loadToleranceMiB covers the buffers that drivers and proxies allocate for each connection.
	loadToleranceMiB = 5.0
	// idleToleranceMiB covers one-time allocations, such as each pool's bounded history of requests.
	idleToleranceMiB = 1.5
)

func measureLiveHeapMiB() float64 {
	runtime.GC()
	runtime.GC() // A sync.Pool takes two cycles to empty.
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return float64(memory.HeapAlloc) / (1 << 20)
}

// sampleHeap returns the live heap, in MiB, at even intervals until running ends.
func sampleHeap(running context.Context, t *testing.T) (samples []float64) {
	start, interval := time.Now(), time.Tick(*duration/heapSamples)
	for {
		select {
		case <-running.Done():
			return samples
		case <-interval:
		}
		heap := measureLiveHeapMiB()
		t.Logf(
			"%v: heap %.1f MiB, %d goroutines", time.Since(start).Round(100*time.Millisecond), heap,
			runtime.NumGoroutine(),
		)
		samples = append(samples, heap)
	}
}

func assertHeapStableUnderLoad(t *testing.T, samples []float64) {
	third := len(samples) / 3
	require.Positive(t, third, "the run is too short to compare heap samples")
	early, late := computeMedian(samples[:third]), computeMedian(samples[len(samples)-third:])
	t.Logf("median heap: %.1f MiB in the first third, %.1f MiB in the last", early, late)
	assert.Less(t, late, early+loadToleranceMiB, "the heap grew under load")
}

// assertHeapStableAfterClose detects smaller leaks, because no connection buffers are allocated.
func assertHeapStableAfterClose(t *testing.T, before float64, banks []*bank) {
	after := measureLiveHeapMiB()
	runtime.KeepAlive(banks) // so that whatever their pools still hold is counted
	t.Logf("heap without load: %.1f MiB before, %.1f MiB after", before, after)
	assert.Less(t, after, before+idleToleranceMiB, "the heap grew")
}

func computeMedian(samples []float64) float64 {
	return slices.Sorted(slices.Values(samples))[len(samples)/2]
}
