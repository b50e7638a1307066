package scenario_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

// limitSessions refuses each login that would exceed limit sessions.
func (f *fixture) limitSessions(limit int) {
	f.server.SetFault(fake.Connect, func(fake.Call) error {
		if f.server.GetState().Sockets > limit {
			return errTooManySessions
		}
		return nil
	})
}

// countFailuresUnderLoad has each of callerCount callers run one query per interval for duration.
func countFailuresUnderLoad(db *sql.DB, callerCount int, interval, duration time.Duration) int {
	var failureCount atomic.Int64
	var callers sync.WaitGroup
	end := time.Now().Add(duration)
	for range callerCount {
		callers.Go(func() {
			for time.Now().Before(end) {
				ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
				if db.QueryRowContext(ctx, "select 1").Scan(new(int), new(string)) != nil {
					failureCount.Add(1)
				}
				cancel()
				time.Sleep(interval)
			}
		})
	}
	callers.Wait()
	return int(failureCount.Load())
}

type surplusCase struct {
	opts         []pool.Option
	expectedIdle int
}

func TestIdleConnsBeyondTenAreClosedAfterOneMinute(t *testing.T) {
	runCases(t, map[string]surplusCase{
		"by default":               {[]pool.Option{withDriver("postgres")}, 10},
		"down to the min size":     {[]pool.Option{withDriver("postgres"), pool.WithMinSize(15)}, 15},
		"an explicit idle timeout": {[]pool.Option{withDriver("postgres"), pool.WithIdleTimeout(time.Hour)}, 30},
		"no idle timeout":          {[]pool.Option{withDriver("postgres"), pool.WithIdleTimeout(0)}, 30},
		"an embedded database":     {[]pool.Option{withDriver("sqlite")}, 30},
		"an unknown driver":        {nil, 30},
	}, func(f *fixture, c surplusCase) {
		f.openWarmPool(30, append(c.opts, pool.WithMaxSize(30))...)
		lastConnID := f.mustQuery()
		f.advanceTime(time.Minute - ms)
		assert.Equal(f, 30, f.getStats().Idle)
		f.advanceTime(ms)
		assert.Equal(f, c.expectedIdle, f.getStats().Idle)
		f.advanceTime(8 * time.Minute)
		assert.Equal(f, c.expectedIdle, f.getStats().Idle)
		assert.Equal(f, lastConnID, f.mustQuery())
		assert.Equal(f, 30, f.server.CountCalls(fake.Connect))
	})
}

func TestIdleConnsBeyondTwoAreClosedSoonAfterSessionLimitRefusal(t *testing.T) {
	runCases(t, map[string]surplusCase{
		"by default":               {[]pool.Option{withDriver("postgres")}, 2},
		"down to the min size":     {[]pool.Option{withDriver("postgres"), pool.WithMinSize(5)}, 5},
		"an explicit idle timeout": {[]pool.Option{withDriver("postgres"), pool.WithIdleTimeout(time.Hour)}, 8},
		"an unknown driver":        {nil, 8},
	}, func(f *fixture, c surplusCase) {
		f.limitSessions(8)
		f.server.SetFault(fake.Query, delayBy(100*ms))
		f.openPool(c.opts...)
		f.runConcurrentQueries(20)
		require.Positive(f, f.getStats().DialFailures)
		f.advanceTime(2 * time.Second)
		assert.Equal(f, 8, f.getStats().Idle)
		f.advanceTime(2 * time.Second)
		assert.Equal(f, c.expectedIdle, f.getStats().Idle)
	})
}

func TestSurplusTimeoutReturnsToOneMinuteAfterSessionLimitEnds(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.limitSessions(4)
		f.server.SetFault(fake.Query, delayBy(100*ms))
		f.openPool(withDriver("postgres"))
		f.runConcurrentQueries(8)
		f.limitSessions(100)
		f.advanceTime(time.Minute)
		f.runConcurrentQueries(8)
		f.advanceTime(5 * time.Minute)
		assert.Equal(f, 8, f.getStats().Idle)
	})
}

func TestSessionLimitRefusalKeepsExemptStatefulSession(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.limitSessions(8)
		f.server.SetFault(fake.Query, delayBy(100*ms))
		f.openPool(withDriver("postgres"))
		f.runConcurrentQueries(20)
		f.mustExec("set search_path = app")
		connID := f.mustQuery()
		f.advanceTime(time.Hour)
		assert.Equal(f, 1, f.getStats().Idle)
		assert.Equal(f, connID, f.mustQuery())
	})
}

func TestProcessThatStartsAfterBurstAtSessionLimitGetsSessions(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.limitSessions(40)
		f.server.SetFault(fake.Query, delayBy(50*ms))
		var dbs []*sql.DB
		for range 3 {
			db := sql.OpenDB(pool.NewConnector(f.server,
				withDriver("postgres"), pool.WithMaxSize(50), pool.WithLogger(slog.New(slog.DiscardHandler))))
			defer db.Close()
			require.NoError(f, db.Ping()) // Before any burst, which could take every session.
			dbs = append(dbs, db)
		}
		var burst sync.WaitGroup
		for _, db := range dbs {
			burst.Go(func() { assert.Zero(f, countFailuresUnderLoad(db, 30, 0, 5*time.Second)) })
		}
		burst.Wait()
		require.Equal(f, 40, f.server.GetState().Sockets)

		f.advanceTime(10 * time.Second)
		f.openPool(withDriver("postgres"))
		assert.Zero(f, countFailuresUnderLoad(f.db, 25, 0, time.Second))
	})
}

func TestSteadyLoadCausesNoLogins(t *testing.T) {
	orders := map[string]pool.ReuseOrder{"LIFO": pool.LIFO, "FIFO": pool.FIFO}
	runCases(t, orders, func(f *fixture, order pool.ReuseOrder) {
		f.server.SetFault(fake.Query, delayBy(2*time.Second))
		f.openWarmPool(30, withDriver("postgres"), pool.WithMaxSize(30), pool.WithReuseOrder(order))
		require.Zero(f, countFailuresUnderLoad(f.db, 20, 30*time.Second, 15*time.Minute))
		assert.Equal(f, 30, f.server.CountCalls(fake.Connect))
	})
}

func TestSteadyLoadOfInfrequentSessionKeysCausesNoLogins(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(withDriver("postgres"), pool.WithMaxSize(50), pool.WithSessionKey(getTenant))
		runRounds := func(roundCount int) {
			for index := range 30 * roundCount {
				_, err := f.runQuery(withTenant(f.Context(), fmt.Sprint(index%30)))
				require.NoError(f, err)
				f.advanceTime(3 * time.Second)
			}
		}
		runRounds(5)
		dialCount := f.server.CountCalls(fake.Connect)
		runRounds(8)
		assert.Equal(f, dialCount, f.server.CountCalls(fake.Connect))
	})
}

func TestDefaultLifetimeKeepsConnsInUseWhileDialsFail(t *testing.T) {
	runCases(t, map[string]fake.Fault{
		"a session limit": func(fake.Call) error { return errors.New("ORA-12516: TNS:no available handler") },
		"a DNS outage":    func(fake.Call) error { return errors.New("lookup db: no such host") },
		"dials hang":      delayBy(time.Hour),
	}, func(f *fixture, fault fake.Fault) {
		f.server.SetFault(fake.Query, delayBy(time.Second))
		f.openWarmPool(4, withDriver("oracle"))
		require.Zero(f, countFailuresUnderLoad(f.db, 4, time.Second, 20*time.Minute))

		f.server.SetFault(fake.Connect, fault)
		assert.Zero(f, countFailuresUnderLoad(f.db, 4, time.Second, 15*time.Minute))
		assert.Zero(f, f.getStats().Closes)

		f.server.SetFault(fake.Connect, nil)
		assert.Zero(f, countFailuresUnderLoad(f.db, 4, time.Second, 3*time.Minute))
		stats := f.getStats()
		assert.EqualValues(f, 4, stats.Closes[pool.ClosedForAge], "the lifetime applies again")
		assert.LessOrEqual(f, stats.Dials-stats.DialFailures, int64(4+2*4), "replacements do not accumulate")
	})
}

func TestDefaultLifetimeClosesOneConnOfFullPoolWhileDialsFail(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.server.SetFault(fake.Query, delayBy(time.Second))
		f.openWarmPool(4, withDriver("postgres"), pool.WithMaxSize(4))
		f.server.FailCalls(fake.Connect, errors.New("lookup db: no such host"))
		assert.Zero(f, countFailuresUnderLoad(f.db, 4, time.Second, time.Hour))
		assert.EqualValues(f, 1, f.getStats().Closes[pool.ClosedForAge], "only a free slot shows that dials fail")
	})
}

func TestExplicitLifetimeAppliesWhileDialsFail(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(1, withDriver("postgres"), pool.WithMaxLifetime(time.Minute))
		f.server.FailCalls(fake.Connect, errTooManySessions)
		assert.Positive(f, countFailuresUnderLoad(f.db, 1, time.Second, 2*time.Minute))
		assert.EqualValues(f, 1, f.getStats().Closes[pool.ClosedForAge])
	})
}
