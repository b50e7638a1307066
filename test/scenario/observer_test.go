package scenario_test

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

func TestObserverEventsAgreeWithStats(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		var (
			mu     sync.Mutex
			events []string
			c      *pool.Connector
		)
		recordEvent := func(fields ...any) {
			c.Stats() // This would deadlock under the pool's mutex.
			mu.Lock()
			defer mu.Unlock()
			events = append(events, fmt.Sprintf("%v", fields))
		}
		f.server.SetFault(fake.Connect, delayBy(30*ms))
		f.server.SetFault(fake.Query, delayBy(5*ms))
		f.server.SetFault(fake.Ping, delayBy(2*ms))
		f.openPool(
			pool.WithMaxSize(10),
			pool.WithObserver(pool.Observer{Borrow: func(pool.BorrowEvent) { panic("bug in another observer") }}),
			pool.WithObserver(pool.Observer{
				Start:  func(started *pool.Connector) error { c = started; return nil },
				Stop:   func() { recordEvent("stop") },
				Dial:   func(e pool.DialEvent) { recordEvent("dial", e.ConnID, e.Duration, e.Err) },
				Wait:   func(e pool.WaitEvent) { recordEvent("wait", e.Duration, e.Err) },
				Borrow: func(e pool.BorrowEvent) { recordEvent("borrow", e.ConnID, e.Duration, e.Err) },
				Return: func(e pool.ReturnEvent) { recordEvent("return", e.ConnID, e.Duration) },
				Check:  func(e pool.CheckEvent) { recordEvent("check", e.ConnID, e.Duration, e.Err) },
				Close:  func(e pool.CloseEvent) { recordEvent("close", e.ConnID, e.Reason, e.Err) },
			}))
		f.mustQuery()
		f.mustQuery()
		lastRoundTripAt := time.Now()
		f.advanceTime(time.Minute)
		f.server.KillAllSessions()
		f.server.SetFault(fake.Connect, func(fake.Call) error { time.Sleep(ms); return errRefused })
		require.Equal(f, 1, f.countFailedQueries(1))

		assert.Equal(f, pool.Stats{
			MaxSize: 10, SizeLimit: 10, BackgroundLimit: 7, PeakActive: 1, UseDuration: 10 * ms, Borrows: 2, Dials: 2,
			DialFailures: 1, Checks: 1,
			Closes: pool.CloseCounts{pool.ClosedDead: 1}, LastRoundTrip: lastRoundTripAt, DialError: errRefused,
		}, f.getStats())
		require.NoError(f, f.db.Close())
		assert.Equal(f, []string{
			"[dial 1 30ms <nil>]", "[wait 30ms <nil>]", "[borrow 1 30ms <nil>]", "[return 1 5ms]",
			"[borrow 1 0s <nil>]", "[return 1 5ms]",
			"[check 1 2ms unexpected EOF]", "[close 1 dead <nil>]", "[dial 2 1ms connection refused]",
			"[wait 3ms connection refused]", "[borrow 0 3ms connection refused]", "[stop]",
		}, events)
	})
}

// Only the race detector can fail this test.
func TestObserverMayUsePoolFromGoroutineStartedInStart(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		var probes sync.WaitGroup
		f.openPool(pool.WithObserver(pool.Observer{Start: func(c *pool.Connector) error {
			probes.Go(func() { assert.NoError(f, c.CheckHealth(f.Context())) })
			return nil
		}}))
		probes.Wait()
	})
}
