package scenario_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/inspect"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

// pastHealthyWindow is longer than the time for which one response satisfies CheckHealth.
const pastHealthyWindow = 6 * time.Second

// runProbe calls CheckHealth with the default timeout of a Kubernetes probe.
func (f *fixture) runProbe() error { return f.pool.CheckHealth(f.contextWithTimeout(time.Second)) }

// assertProbeRecovers probes once a second, with no other traffic.
func (f *fixture) assertProbeRecovers(limit time.Duration) {
	f.Helper()
	for deadline := time.Now().Add(limit); f.runProbe() != nil; f.advanceTime(time.Second) {
		require.False(f, time.Now().After(deadline), "CheckHealth has not recovered")
	}
}

func TestCheckHealthCountsResponsesOnHeldConn(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(pool.WithMaxSize(1), pool.WithMinSize(1))
		conn, err := f.db.Conn(f.Context())
		require.NoError(f, err)
		defer conn.Close()
		for range 24 {
			f.advanceTime(500 * ms)
			_, err := conn.ExecContext(f.Context(), "select 1")
			require.NoError(f, err)
			require.WithinDuration(f, time.Now(), f.getStats().LastRoundTrip, 0)
			require.NoError(f, f.runProbe())
		}
		assert.Zero(f, f.server.CountCalls(fake.Ping))
	})
}

func TestCheckHealthPassesAfterSlowStatementOnHeldConn(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(pool.WithMaxSize(1))
		tx, err := f.db.Begin()
		require.NoError(f, err)
		f.server.SetFault(fake.Exec, delayBy(time.Minute))
		waitForExec := startAsync(func() error { return getError(tx.Exec("update t")) })
		f.advanceTime(pastHealthyWindow)
		assert.ErrorContains(f, f.runProbe(), "1 in a driver call")
		require.NoError(f, waitForExec())
		assert.NoError(f, f.runProbe())
		require.NoError(f, tx.Commit())
	})
}

func TestConcurrentProbesShareOneRoundTrip(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool()
		f.server.SetFault(fake.Connect, delayBy(70*ms))
		f.server.SetFault(fake.Ping, delayBy(70*ms))
		runProbes := func() {
			var probes sync.WaitGroup
			for range 100 {
				probes.Go(func() { assert.NoError(f, f.runProbe()) })
			}
			assert.Equal(f, 70*ms, measureDuration(probes.Wait))
		}
		runProbes()
		assert.Equal(f, []int{1, 0}, []int{f.server.CountCalls(fake.Connect), f.server.CountCalls(fake.Ping)})
		closeConns(f.borrowConns(5))
		f.advanceTime(pastHealthyWindow)
		runProbes()
		assert.Equal(f, []int{5, 1}, []int{f.server.CountCalls(fake.Connect), f.server.CountCalls(fake.Ping)})
		assert.EqualValues(f, 5, f.getStats().Borrows, "a probe borrows nothing")
	})
}

func TestCheckHealthPassesAtOnceUnderOverload(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(2, pool.WithMaxSize(2))
		f.server.SetFault(fake.Query, delayBy(2*time.Second))
		waitForQueries := startAsync(func() error { f.runConcurrentQueries(40); return nil })
		for range 30 {
			f.advanceTime(time.Second)
			require.Positive(f, f.getStats().Waiting)
			require.Zero(f, measureDuration(func() { require.NoError(f, f.runProbe()) }))
		}
		require.NoError(f, waitForQueries())
	})
}

func TestCheckHealthWaitsForResponseWhenBurstFillsQuietPool(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(1, pool.WithMaxSize(1), pool.WithCheckAfter(0))
		f.advanceTime(time.Minute)
		f.server.SetFault(fake.Query, delayBy(300*ms))
		waitForQuery := f.startQuery(f.Context())
		assert.NoError(f, f.runProbe())
		require.NoError(f, waitForQuery())
	})
}

func TestCheckHealthFailsDuringOutageAndRecoversWithoutTraffic(t *testing.T) {
	for _, interfaces := range fake.InterfaceSets {
		t.Run(string(interfaces), func(t *testing.T) {
			for _, size := range []int{1, 3} {
				runWithInterfaceSet(t, interfaces, func(f *fixture) {
					f.openWarmPool(size, pool.WithMaxSize(size), withDriver("postgres"))
					f.server.KillAllSessions()
					f.server.FailCalls(fake.Connect, errRefused)
					f.advanceTime(pastHealthyWindow)
					for range 100 {
						err := f.runProbe()
						require.ErrorIs(f, err, errRefused)
						require.ErrorContains(f, err, "dials are failing")
						f.advanceTime(time.Second)
					}
					assert.LessOrEqual(f, f.server.CountCalls(fake.Connect), size+100,
						"at most one dial for each probe")
					f.server.SetFault(fake.Connect, nil)
					assert.NoError(f, f.runProbe())
				})
			}
		})
	}
}

func TestCheckHealthFailsWithinDeadlineWhenServerIsUnresponsive(t *testing.T) {
	runCases(t, map[string][]pool.Option{
		"size 1":           {pool.WithMaxSize(1)},
		"free slots":       {pool.WithMaxSize(5)},
		"no check timeout": {pool.WithMaxSize(1), pool.WithCheckTimeout(0)},
	}, func(f *fixture, opts []pool.Option) {
		f.openWarmPool(1, opts...)
		f.server.SetFault(fake.Ping, forFirstConns(1, delayBy(time.Hour)))
		f.server.SetFault(fake.Connect, delayBy(time.Hour))
		f.advanceTime(pastHealthyWindow)
		for range 20 {
			require.Equal(f, time.Second, measureDuration(func() {
				require.ErrorIs(f, f.runProbe(), context.DeadlineExceeded)
			}))
		}
		assert.ErrorContains(f, f.runProbe(), "unresponsive")
		assert.Equal(f, 5*time.Second, measureDuration(func() { assert.Error(f, f.pool.CheckHealth(f.Context())) }))
		f.server.SetFault(fake.Connect, nil) // The calls in progress still hang.
		f.assertProbeRecovers(3 * time.Second)
	})
}

func TestCheckHealthRecoversWhenIdleConnsOfFullPoolAreSilentlyDropped(t *testing.T) {
	runCases(t, map[string]string{"stateless": "select 1", "stateful": "set a = 1"}, func(f *fixture, query string) {
		f.openWarmPool(1, pool.WithMaxSize(1), withDriver("postgres"))
		f.mustExec(query)
		f.server.SetFault(fake.Ping, forFirstConns(1, f.blockUntilReleased))
		f.advanceTime(pastHealthyWindow)
		f.assertProbeRecovers(6 * time.Second)
	})
}

func TestCheckHealthDialsWhenCheckIsSlow(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(3, pool.WithMaxSize(5))
		f.server.SetFault(fake.Ping, forFirstConns(3, f.blockUntilReleased))
		f.advanceTime(pastHealthyWindow)
		assert.NoError(f, f.pool.CheckHealth(f.contextWithTimeout(1100*ms)))
	})
}

func TestCheckHealthFailsOnlyWhenEveryConnIsLeaked(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(pool.WithMaxSize(5))
		leaked := f.borrowConns(4)
		f.advanceTime(time.Minute)
		require.NoError(f, f.runProbe())

		last := f.borrowConn()
		f.advanceTime(pastHealthyWindow)
		assert.Zero(f, measureDuration(func() { assert.ErrorContains(f, f.runProbe(), "all 5 connections are held") }))
		assert.ErrorContains(f, f.runProbe(), "connection leak")

		require.NoError(f, last.Close())
		assert.NoError(f, f.runProbe())
		closeConns(leaked)
	})
}

func TestCheckHealthIgnoresEarlierResponseOfBorrowThatEndsInFailure(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool()
		conn, err := f.db.Conn(f.Context())
		require.NoError(f, err)
		require.NoError(f, conn.PingContext(f.Context()))
		respondedAt := time.Now()
		f.server.KillAllSessions()
		f.server.FailCalls(fake.Connect, errRefused)
		f.advanceTime(time.Minute)
		require.ErrorIs(f, conn.PingContext(f.Context()), io.ErrUnexpectedEOF)
		require.NoError(f, conn.Close())
		assert.WithinDuration(f, respondedAt, f.getStats().LastRoundTrip, 0)
		assert.ErrorIs(f, f.runProbe(), errRefused)
	})
}

func TestProbesDoNotLockTheAccount(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.server.FailCalls(fake.Connect, errPassword)
		f.openPool(pool.WithErrorClassifier(func(error) pool.ErrorClass { return pool.ClassLoginRefused }))
		for range 600 {
			require.ErrorIs(f, f.runProbe(), errPassword)
			f.advanceTime(100 * ms)
		}
		assert.LessOrEqual(f, f.server.CountCalls(fake.Connect), 6)
		f.server.SetFault(fake.Connect, nil)
		f.assertProbeRecovers(time.Minute)
	})
}

func TestProbesKeepSequentialCallerOnItsConnAndDoNotGrowThePool(t *testing.T) {
	for _, interfaces := range []fake.InterfaceSet{fake.Full, fake.NoPing} {
		for _, driverName := range []string{"", "postgres", "sqlite"} {
			runWithInterfaceSet(t, interfaces, func(f *fixture) {
				f.openPool(withDriver(driverName))
				f.mustExec("set a = 1")
				for range 20 {
					f.advanceTime(pastHealthyWindow)
					require.NoError(f, f.runProbe())
					require.LessOrEqual(f, f.getStats().Idle, 2)
				}
				assert.Equal(f, 1, f.mustQuery())
			})
		}
	}
}

func TestCheckHealthReportsClosedPoolAndInvalidOption(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		invalid := pool.NewConnector(f.server, pool.WithCheckQuery(" "))
		assert.ErrorContains(f, invalid.CheckHealth(f.Context()), `WithCheckQuery(" ") needs a query`)

		f.openPool()
		f.server.SetFault(fake.Connect, f.blockUntilReleased)
		waitForProbe := startAsync(f.runProbe)
		require.NoError(f, f.pool.Close())
		assert.ErrorIs(f, waitForProbe(), pool.ErrClosed)
	})
}

func TestDescribeGivesEffectiveOptionsWithoutDriverCalls(t *testing.T) {
	t.Setenv("DB_NAME", " Orders ")
	t.Setenv("DB_CHECK_QUERY", "SELECT f('Secret')")
	runWithFixture(t, func(f *fixture) {
		f.openPool(withDriver("oracle"), pool.WithMaxSize(7), pool.WithMaxWait(-1), pool.WithEnv("DB"))
		description := inspect.Describe(f.pool)
		assert.Equal(f, "Orders", description.Name)
		assert.Subset(f, description.Options, []inspect.Option{
			{Name: "WithMaxSize", Value: "7"}, {Name: "WithMaxWait", Value: "unlimited"},
			{Name: "WithIdleTimeout", Value: "10m0s"},
			{Name: "WithStatementCache", Value: "200"}, {Name: "WithKeepalive", Value: "off"},
			{Name: "WithDriverName", Value: "oracle"},
		})
		assert.NotContains(f, fmt.Sprint(description.Options), "Secret")
		assert.Zero(f, f.server.CountCalls(fake.Connect))
		require.NoError(f, f.runProbe())
		assert.Equal(f, "SELECT f('Secret')", f.server.GetCalls(fake.Query)[0].SQL)
	})
}

func TestCheckHealthPassesWhenClosedSQLConnPinsOnlyConnUnderWrapper(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openUnderWrapper("hides IsValid", pool.WithMaxSize(1))
		conn, err := f.db.Conn(f.Context())
		require.NoError(f, err)
		require.NoError(f, errors.Join(conn.PingContext(f.Context()), conn.Close()))
		f.advanceTime(time.Minute)
		require.Equal(f, 1, f.getStats().Active)
		assert.NoError(f, f.runProbe())
	})
}

func TestCheckHealthDialsWhenAdaptivePoolIsHeldBelowMaxSize(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool()
		defer closeConns(f.borrowConns(f.getStats().SizeLimit))
		f.advanceTime(time.Minute)
		assert.NoError(f, f.runProbe())
	})
}

func TestCheckHealthPassesAfterOnePingOfConnThatRejectedItsLastStatement(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(withDriver("mysql"))
		f.server.FailCalls(fake.Exec,
			errors.New("Error 1047 (08S01): WSREP has not yet prepared node for application use"))
		require.Error(f, getError(f.db.Exec("update t")))
		f.server.SetFault(fake.Exec, nil)
		f.server.SetFault(fake.Ping, delayBy(ms))
		f.advanceTime(pastHealthyWindow)
		require.Equal(f, 1, f.getStats().Idle)
		assert.NoError(f, f.runProbe())
		assert.Equal(f, 1, f.server.CountCalls(fake.Ping))
	})
}
