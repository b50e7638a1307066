// Package faults tests what callers observe when real servers or the network fail. With -v it
// also logs the results of database/sql and pgxpool.
package faults

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/pool/pool/integration/internal/servers"
)

const (
	// pastCheckAfter exceeds the default WithCheckAfter, so an idle connection is checked before its next borrow.
	pastCheckAfter = 1200 * time.Millisecond
	// testTimeout bounds operations that should be fast, with a margin for a loaded machine.
	testTimeout = 20 * time.Second
	// maxRecoveryTime is the limit for calls to succeed again after a fault has ended.
	maxRecoveryTime = 3 * time.Second
	pollInterval    = 10 * time.Millisecond
)

// shared is used by the tests that leave the server running and writable.
var shared servers.Shared

func TestMain(m *testing.M) { shared.Run(m) }

// runConcurrentSubtests runs a subtest for each case, all concurrently. They are mostly
// blocked, and t.Parallel would limit them to GOMAXPROCS.
func runConcurrentSubtests[Case fmt.Stringer](t *testing.T, cases []Case, test func(*testing.T, Case)) {
	t.Helper()
	var running sync.WaitGroup
	for _, c := range cases {
		running.Go(func() { t.Run(c.String(), func(t *testing.T) { test(t, c) }) })
	}
	running.Wait()
}
