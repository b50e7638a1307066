// Package soak transfers money between accounts on real servers while sessions are killed,
// connections become unresponsive, callers cancel, and the pool is refreshed and resized.
package soak

import (
	"context"
	"flag"
	"math/rand/v2"
	"runtime/pprof"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

var (
	duration = flag.Duration("soak.duration", 20*time.Second, "duration of the transfers and faults")
	seed     = flag.Uint64("soak.seed", 1, "seed of the transfers and faults")
)

// testTimeout bounds operations that should be fast, with a margin for a loaded machine.
const testTimeout = 30 * time.Second

func TestTransfersStayConsistentUnderRandomFaults(t *testing.T) {
	t.Logf("seed %d, for %v", *seed, *duration)
	targets := startTargets(t)
	goroutines := goleak.IgnoreCurrent()
	random := rand.New(rand.NewPCG(*seed, 0))

	// The banks run concurrently, so that each runs for the whole duration.
	var banks []*bank
	for _, target := range targets {
		banks = append(banks, openBank(t, target))
	}
	initialHeap := measureLiveHeapMiB()
	ctx, cancel := context.WithTimeout(t.Context(), *duration)
	defer cancel()
	var running sync.WaitGroup
	for _, b := range banks {
		for caller := range callers {
			random := forkRandom(random)
			running.Go(func() { b.runTransfers(ctx, caller, random) })
		}
		random := forkRandom(random)
		running.Go(func() { b.injectFaults(ctx, t, random) })
	}
	heapUnderLoad := sampleHeap(ctx, t)
	running.Wait()
	assertNoGoroutineLeaked(t)

	for _, b := range banks {
		t.Run(b.name, func(t *testing.T) {
			b.assertMaxSizeHeld(t)
			b.assertEverySlotWorks(t)
			b.assertClosesCleanly(t)
			b.assertLedgerConsistent(t)
		})
	}
	assertNoGoroutineLeft(t, goroutines)
	assertHeapStableUnderLoad(t, heapUnderLoad)
	assertHeapStableAfterClose(t, initialHeap, banks)
}

// forkRandom returns a generator for another goroutine, seeded from random.
func forkRandom(random *rand.Rand) *rand.Rand {
	return rand.New(rand.NewPCG(random.Uint64(), random.Uint64()))
}

// assertNoGoroutineLeft retries for longer than goleak does, because a driver call on an
// unresponsive connection returns only when the server closes it.
func assertNoGoroutineLeft(t *testing.T, before goleak.Option) {
	err := goleak.Find(before)
	for start := time.Now(); err != nil && time.Since(start) < testTimeout; {
		err = goleak.Find(before)
	}
	assert.NoError(t, err)
}

// assertNoGoroutineLeaked fails if a goroutine is blocked on a channel or lock that no other
// goroutine can reach. Unlike goleak, the profile also works while the pools are open.
func assertNoGoroutineLeaked(t *testing.T) {
	profile := pprof.Lookup("goroutineleak")
	var stacks strings.Builder
	require.NoError(t, profile.WriteTo(&stacks, 1)) // WriteTo runs the detection that Count reports.
	assert.Zero(t, profile.Count(), "leaked goroutines:\n%s", &stacks)
}
