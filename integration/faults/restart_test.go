package faults

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
)

func TestRestartUnderLoadReturnsDialErrorThenRecovers(t *testing.T) {
	t.Parallel()
	const callers = 10
	runConcurrentSubtests(t, allDrivers, func(t *testing.T, d sqlDriver) {
		server := d.startOwnServer(t)
		inner := &overlapConnector{Connector: d.newConnector(t, server.DSN())}
		db := openPoolOver(t, inner, callers)
		db.warmConns(t, callers)
		stopLoad := startLoad(t, callers, db.newExecWork(d.sleep10ms))

		server.Stop()
		require.Eventually(t, func() bool {
			stats := db.pool.Stats()
			return stats.DialError != nil && stats.Idle+stats.Active+stats.Checking+stats.Opening == 0
		}, testTimeout, pollInterval, "every connection is found dead")
		down, dialsBefore, overlapsBefore := time.Now(), db.dials.Load(), inner.overlaps.Load()
		time.Sleep(1500 * time.Millisecond)
		dialCount, overlaps, starting := db.dials.Load()-dialsBefore, inner.overlaps.Load()-overlapsBefore, time.Now()

		require.NoError(t, server.Start())
		first := runCall(t, testTimeout, db.selectOne)
		db.warmConns(t, callers)
		results := stopLoad()

		outage := results.filter(func(c call) bool { return c.start.After(down) && c.end.Before(starting) })
		t.Logf("while down for %v: %d dials; %v", starting.Sub(down).Round(time.Millisecond), dialCount, outage)
		t.Logf("the first call afterwards took %v", first.getDuration().Round(time.Millisecond))
		require.NotEmpty(t, outage)
		for _, c := range outage {
			require.ErrorIs(t, c.err, syscall.ECONNREFUSED)
		}
		assert.Zero(t, overlaps, "one dial at a time")
		assert.LessOrEqual(t, dialCount, computeMaxDials(starting.Sub(down)))
		assert.NoError(t, first.err)
		assert.Empty(t, results.filter(func(c call) bool { return c.start.After(first.start) }).listErrors())
		assert.NoError(t, db.pool.Stats().DialError)
	})
}

// The held connection is not being returned, so callers must not wait for it.
func TestServerStopWithHeldConnReturnsDialError(t *testing.T) {
	t.Parallel()
	runConcurrentSubtests(t, allDrivers, func(t *testing.T, d sqlDriver) {
		server := d.startOwnServer(t)
		db := d.openPool(t, server.DSN(), 10)
		db.forEachHeldConn(t, 1, func(*sql.Conn) {
			server.Stop()
			results := runSequentially(t, 3, testTimeout, db.selectOne)

			t.Log(results)
			for _, c := range results {
				assert.ErrorIs(t, c.err, syscall.ECONNREFUSED)
				assert.NotErrorIs(t, c.err, pool.ErrLimitReached)
				assert.Less(t, c.getDuration(), 2*time.Second)
			}
		})
	})
}

// startLoad runs do in a loop on each of callers goroutines, until stop is called or for one minute.
func startLoad(t *testing.T, callers int, do work) (stop func() calls) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	result := make(chan calls)
	go func() {
		result <- runConcurrently(callers, func() (results calls) {
			for ctx.Err() == nil {
				results = append(results, runCall(t, testTimeout, do))
				time.Sleep(pollInterval)
			}
			return results
		})
	}()
	stop = sync.OnceValue(func() calls {
		cancel()
		return <-result
	})
	t.Cleanup(func() { stop() })
	return stop
}

// overlapConnector counts the dials that start while another is in flight.
type overlapConnector struct {
	driver.Connector
	inFlight, overlaps atomic.Int64
}

func (c *overlapConnector) Connect(ctx context.Context) (driver.Conn, error) {
	if c.inFlight.Add(1) > 1 {
		c.overlaps.Add(1)
	}
	defer c.inFlight.Add(-1)
	time.Sleep(pollInterval) // Without a delay, a refused dial on loopback is too fast to overlap with another.
	return c.Connector.Connect(ctx)
}
