package scenario_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/audit"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

// newRotationTarget returns a second server, which must have no connection left when the test ends.
func (f *fixture) newRotationTarget() *fake.Server {
	server := fake.New(fake.Full)
	f.Cleanup(func() {
		f.releaseBlockedCalls()
		_ = f.db.Close() // Its error is not under test.
		f.advanceTime(time.Minute)
		assert.Equal(f, fake.State{PeakSockets: server.GetState().PeakSockets}, server.GetState())
	})
	return server
}

func TestFailedRotationLeavesFullPoolUnchanged(t *testing.T) {
	errWithPassword := errors.New("cannot reach postgres://scott:tiger@db")
	type failure struct {
		op       fake.Op
		err      error
		expected string
	}
	runCases(t, map[string]failure{
		"refused login":       {fake.Connect, errPassword, "28P01"},
		"error with password": {fake.Connect, errWithPassword, "scott:***@db"},
		"connect hook fails":  {fake.Exec, errConstraint, "connect hook"},
		"dead during hook":    {fake.Exec, driver.ErrBadConn, "connect hook"},
		"check query fails":   {fake.Query, errReadOnly, "25006"},
	}, func(f *fixture, c failure) {
		f.openWarmPool(1, pool.WithMaxSize(1), pool.WithCheckQuery("select 2"),
			pool.WithConnectHook(func(ctx context.Context, s pool.Session) error { return s.Exec(ctx, "set a = 1") }))
		target, held := f.newRotationTarget(), f.borrowConn()
		target.FailCalls(c.op, c.err)
		before := f.getStats()

		err := f.pool.RotateConnector(f.Context(), target)
		require.ErrorContains(f, err, c.expected)
		assert.NotContains(f, err.Error()+f.logs.String(), "tiger")
		assert.Equal(f, 1, f.logs.CountOccurrences("rotation failed"))
		before.RotationFailures = 1
		before.RotationFailing = true
		assert.Equal(f, before, f.getStats())
		assert.Zero(f, target.GetState().Sockets)

		require.NoError(f, held.Close())
		assert.Equal(f, 1, f.mustQuery(), "the working connection is kept")
		assert.Zero(f, f.getStats().Checks)
		f.pool.Refresh()
		assert.Equal(f, 2, f.mustQuery(), "dials still use the old connector")
	})
}

func TestRotationUnderLoadFailsNoCall(t *testing.T) {
	runCases(t, map[string]int{"size 1": 1, "size 4": 4}, func(f *fixture, size int) {
		f.openWarmPool(size, pool.WithMaxSize(size))
		target := f.newRotationTarget()
		for _, server := range []*fake.Server{f.server, target} {
			server.SetFault(fake.Query, delayBy(10*ms))
			server.SetFault(fake.Connect, delayBy(50*ms))
		}
		var callers sync.WaitGroup
		for range 8 {
			callers.Go(func() { assert.Zero(f, f.countFailedQueries(50)) })
		}
		f.advanceTime(105 * ms)
		f.server.FailCalls(fake.Connect, errPassword)
		require.NoError(f, f.pool.RotateConnector(f.Context(), target))
		oldQueryCount := f.server.CountCalls(fake.Query)
		callers.Wait()

		assert.Equal(f, oldQueryCount, f.server.CountCalls(fake.Query), "no new borrow gets an old connection")
		assert.Zero(f, f.server.GetState().Sockets)
		assert.EqualValues(f, size, f.getStats().Closes[pool.ClosedByRefresh])
		assert.Equal(f, size, target.GetState().PeakSockets)
		assert.Equal(f, 1, f.logs.CountOccurrences("rotation succeeded"))
	})
}

func TestRotationLetsOpenTransactionCommit(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(pool.WithMaxSize(1))
		tx, err := f.db.Begin()
		require.NoError(f, err)
		require.NoError(f, f.pool.RotateConnector(f.Context(), f.newRotationTarget()))
		require.NoError(f, tx.Commit())
		f.mustQuery()
		assert.Equal(f, []int{1, 0}, []int{f.server.CountCalls(fake.Commit), f.server.CountCalls(fake.Query)})
	})
}

func TestRotationEndsLockoutBackoff(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.server.FailCalls(fake.Connect, errors.New("ORA-01017: invalid username/password"))
		f.openPool(withDriver("oracle"))
		require.Equal(f, 3, f.countFailedQueries(3))
		require.NoError(f, f.pool.RotateConnector(f.Context(), f.newRotationTarget()))
		assert.Zero(f, measureDuration(func() { f.mustQuery() }))
		synctest.Wait() // The dial logs after it has woken its waiter.
		assert.Equal(f, 1, f.logs.CountOccurrences("can be opened again"))
	})
}

func TestRotationWithHungDialReturnsAtDeadlineAndClosesTrialLater(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(1, pool.WithMaxSize(1))
		target := f.newRotationTarget()
		target.SetFault(fake.Connect, f.blockUntilReleased)
		assert.Equal(f, time.Second, measureDuration(func() {
			assert.ErrorIs(f, f.pool.RotateConnector(f.contextWithTimeout(time.Second), target),
				context.DeadlineExceeded)
		}))
		assert.ErrorContains(f, f.pool.RotateConnector(f.Context(), target), "trial connection took longer than 30s")
		for range 2 * audit.AbandonedPerSlot {
			assert.Error(f, f.pool.RotateConnector(f.contextWithTimeout(time.Second), target))
		}
		assert.Equal(f, audit.AbandonedPerSlot, f.getStats().Abandoned, "hung trials are bounded")
		assert.Equal(f, 1, f.mustQuery())

		f.releaseBlockedCalls()
		assert.Zero(f, f.getStats().Abandoned)
		assert.Zero(f, target.GetState().Sockets)
		assert.Equal(f, 1, f.mustQuery(), "a late success switches nothing")
	})
}

func TestHungTrialCountsTowardBoundOnAbandonedCalls(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.server.SetFault(fake.Connect, f.blockUntilReleased)
		f.openPool(pool.WithMaxSize(1))
		waitForQuery := f.startQuery(f.contextWithTimeout(time.Minute))
		require.Error(f, f.pool.RotateConnector(f.Context(), f.server))
		require.Error(f, waitForQuery())
		assert.Equal(f, 1+audit.AbandonedPerSlot, f.server.GetState().PeakSockets)
	})
}

func TestRotationSucceedsWhenTrialCloseHangs(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool()
		target := f.newRotationTarget()
		target.SetFault(fake.Close, forFirstConns(1, f.blockUntilReleased))
		require.NoError(f, f.pool.RotateConnector(f.Context(), target))
		assert.Equal(f, 2, f.mustQuery())
	})
}

func TestConcurrentRotationsOpenOneTrialAtATimeWithoutCallerValues(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		type userKey struct{}
		f.openPool()
		target := f.newRotationTarget()
		target.SetFault(fake.Connect, delayBy(time.Second))
		var rotations sync.WaitGroup
		for range 5 {
			rotations.Go(func() {
				assert.NoError(f, f.pool.RotateConnector(context.WithValue(f.Context(), userKey{}, "a"), target))
			})
		}
		rotations.Wait()
		assert.Equal(f, 1, target.GetState().PeakSockets)
		assert.Nil(f, target.GetCalls(fake.Connect)[0].Ctx.Value(userKey{}))
	})
}

func TestRotationReturnsErrClosedWhenPoolCloses(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool()
		target := f.newRotationTarget()
		target.SetFault(fake.Connect, f.blockUntilReleased)
		waitForRotation := startAsync(func() error { return f.pool.RotateConnector(f.Context(), target) })
		require.NoError(f, f.pool.Close())
		assert.Zero(f, measureDuration(func() { assert.ErrorIs(f, waitForRotation(), pool.ErrClosed) }))
		assert.ErrorIs(f, f.pool.RotateConnector(f.Context(), target), pool.ErrClosed)
		assert.Equal(f, 1, target.CountCalls(fake.Connect))
	})
}

// Only the race detector can fail this test.
func TestRotationReturnsErrClosedWhenPoolIsClosedTwice(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool()
		f.server.SetFault(fake.Connect, f.blockUntilReleased)
		waitForRotation := startAsync(func() error { return f.pool.RotateConnector(f.Context(), f.server) })
		require.NoError(f, errors.Join(f.db.Close(), f.pool.Shutdown(f.Context())))
		assert.ErrorIs(f, waitForRotation(), pool.ErrClosed)
	})
}

func TestRotationRejectsInvalidArguments(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool()
		assert.ErrorContains(f, f.pool.RotateConnector(f.Context(), (*fake.Server)(nil)), "connector is nil")
		assert.ErrorContains(f, f.pool.RotateDSN(f.Context(), "dsn"), "needs a pool from OpenConnector")
		invalid := pool.NewConnector(f.server, discardLogs, pool.WithMaxSize(0))
		assert.ErrorContains(f, invalid.RotateConnector(f.Context(), f.server), "WithMaxSize(0)")
		assert.Zero(f, f.server.CountCalls(fake.Connect))
	})
}

// closableDriver opens connectors that record their Close. The DSN "refused" refuses logins.
type closableDriver struct {
	driver.Driver
	closedDSNs []string
}

type closableDSNConnector struct {
	*fake.Server
	owner *closableDriver
	dsn   string
}

func (d *closableDriver) OpenConnector(dsn string) (driver.Connector, error) {
	connector := &closableDSNConnector{fake.New(fake.Full), d, dsn}
	if dsn == "refused" {
		connector.FailCalls(fake.Connect, errPassword)
	}
	return connector, nil
}

func (c *closableDSNConnector) Driver() driver.Driver { return c.owner }

func (c *closableDSNConnector) Close() error {
	c.owner.closedDSNs = append(c.owner.closedDSNs, c.dsn)
	return nil
}

var registerClosableDriver = sync.OnceValue(func() *closableDriver {
	d := new(closableDriver)
	sql.Register("closable", d)
	return d
})

func TestRotateDSNClosesEveryConnectorThatItOpens(t *testing.T) {
	d := registerClosableDriver()
	d.closedDSNs = nil
	c, err := pool.OpenConnector("closable", "first", discardLogs)
	require.NoError(t, err)
	require.ErrorIs(t, c.RotateDSN(t.Context(), "refused"), errPassword)
	require.NoError(t, c.RotateDSN(t.Context(), "second"))
	require.NoError(t, c.Close())
	// Looking up the driver opens and closes one more connector for each DSN.
	assert.Equal(t, []string{"first", "refused", "refused", "second", "first", "second"}, d.closedDSNs)
}

func TestRandomProbesRotationsAndFaultsKeepInvariantsAndRecover(t *testing.T) {
	for seed := range uint64(30) {
		runWithFixture(t, func(f *fixture) {
			rng := rand.New(rand.NewPCG(seed, 0))
			size := 1 + rng.IntN(4)
			opts := []pool.Option{pool.WithMaxSize(size), withDriver("postgres")}
			if rng.IntN(2) == 0 {
				opts = append(opts, pool.WithCheckQuery(checkQuery))
			}
			f.openPool(opts...)
			ops := []fake.Op{fake.Connect, fake.Ping, fake.Query}
			faults := []fake.Fault{nil, nil, delayBy(300 * ms), delayBy(time.Minute), func(fake.Call) error {
				return driver.ErrBadConn
			}}
			actions := []func(context.Context) error{
				f.pool.CheckHealth, f.pool.CheckHealth,
				func(ctx context.Context) error { return f.pool.RotateConnector(ctx, f.server) },
				func(ctx context.Context) error { return getError(f.runQuery(ctx)) },
			}
			var callers sync.WaitGroup
			for range 60 {
				f.server.SetFault(ops[rng.IntN(len(ops))], faults[rng.IntN(len(faults))])
				action, timeout := actions[rng.IntN(len(actions))], time.Duration(1+rng.IntN(3000))*ms
				ctx := f.contextWithTimeout(timeout)
				callers.Go(func() {
					// Any error is acceptable during a fault, but no overrun of the deadline.
					assert.LessOrEqual(f, measureDuration(func() { _ = action(ctx) }), timeout+20*ms, "seed %d", seed)
				})
				f.advanceTime(time.Duration(rng.IntN(4000)) * ms)
				require.NoError(f, audit.CheckInvariants(f.pool, size), "seed %d", seed)
			}
			for _, op := range ops {
				f.server.SetFault(op, nil)
			}
			callers.Wait()
			f.assertProbeRecovers(6 * time.Second)
		})
	}
}

// The pool avoids cancelling go-ora's dials, but one that hangs must not keep its socket indefinitely.
func TestHungDialOfReplacedOracleConnectorIsCancelledAtConnectTimeout(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.server.SetFault(fake.Connect, delayBy(time.Hour))
		f.openPool(withDriver("oracle"), pool.WithInitialSize(1))
		require.NoError(f, f.pool.RotateConnector(f.Context(), f.newRotationTarget()))
		f.advanceTime(29 * time.Second)
		require.Equal(f, 1, f.getStats().Abandoned)
		f.advanceTime(time.Second)
		assert.Zero(f, f.getStats().Abandoned)
		assert.Zero(f, f.server.GetState().Sockets)
	})
}
