package faults

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// computeMaxDials returns the failing dials that the backoff allows in duration: five initial
// retries, and then five per second.
func computeMaxDials(duration time.Duration) int64 { return 5 + int64(duration/(200*time.Millisecond)) }

func TestSessionLimitBelowMaxSizeFailsNoCall(t *testing.T) {
	t.Parallel()
	const allowed, callers = 5, 20
	for _, c := range allImplementations {
		t.Run(c.String(), func(t *testing.T) {
			server := c.getSharedServer(t)
			login := server.NewLogin(t)
			require.NoError(t, server.LimitSessions(login.User, allowed))
			db := c.open(t, server.DSNFor(login), callers)
			load := func() calls {
				return runConcurrently(callers, func() calls {
					return runSequentially(t, 25, testTimeout, db.newExecWork(c.sleep10ms))
				})
			}

			results := load()
			t.Logf("%v; %d dials", results, db.dials.Load())
			if db.pool == nil {
				return
			}
			assert.Empty(t, results.listErrors())
			assert.Positive(t, db.pool.Stats().DialFailures, "the limit was reached")

			dialsBefore, start := db.dials.Load(), time.Now()
			assert.Empty(t, load().listErrors())
			assert.LessOrEqual(t, db.dials.Load()-dialsBefore, computeMaxDials(time.Since(start)), "dials back off")
		})
	}
}

func TestBurstAtSessionLimitLeavesSessionsForAnotherProcess(t *testing.T) {
	t.Parallel()
	const allowed, callers = 8, 20
	runConcurrentSubtests(t, allDrivers, func(t *testing.T, d sqlDriver) {
		server := d.getSharedServer(t)
		login := server.NewLogin(t)
		require.NoError(t, server.LimitSessions(login.User, allowed))
		runBurst := func(db client) calls {
			return runConcurrently(callers, func() calls {
				return runSequentially(t, 25, testTimeout, db.newExecWork(d.sleep10ms))
			})
		}
		first := d.openPool(t, server.DSNFor(login), callers)
		first.warmConns(t, allowed)
		require.Empty(t, runBurst(first).listErrors())

		require.Eventually(t, func() bool {
			sessions, err := server.ListSessions(login.User)
			return err == nil && len(sessions) == 2
		}, testTimeout, 10*pollInterval)
		second := d.openPool(t, server.DSNFor(login), callers)
		second.warmConns(t, allowed-2)
		assert.Empty(t, runBurst(second).listErrors())
	})
}
