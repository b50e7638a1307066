package sizing

import (
	"context"
	"database/sql"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/audit"
)

func newFixedQuery(duration time.Duration) request { return newQuery(duration, 0) }

func runNestedInTx(ctx context.Context, c *client, _ *rand.Rand) error {
	return c.runInTx(ctx, cost{delay: 5 * ms}, func() error { return c.execute(ctx, cost{delay: 5 * ms}) })
}

func runNestedInRows(ctx context.Context, c *client, _ *rand.Rand) error {
	rows, err := c.QueryContext(ctx, "SELECT work($1)", cost{delay: 5 * ms})
	if err != nil {
		return err
	}
	defer rows.Close()
	return c.execute(ctx, cost{delay: 5 * ms})
}

func withBackground(inner request) request {
	return func(ctx context.Context, c *client, rng *rand.Rand) error { return inner(pool.Background(ctx), c, rng) }
}

// holdConns borrows connCount connections, one after another, until the test ends.
func (c *client) holdConns(t *testing.T, connCount int) {
	for range connCount {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		conn, err := c.Conn(ctx)
		cancel()
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, conn.Close()) })
	}
}

func TestOptionsSetInitialLimitAndMaxSize(t *testing.T) {
	for name, tc := range map[string]struct {
		options                    []pool.Option
		adaptiveSizeVariable       string
		expectedLimit, expectedMax int
	}{
		"default":               {nil, "", 10, 50},
		"max size":              {[]pool.Option{pool.WithMaxSize(30)}, "", 30, 30},
		"adaptive":              {[]pool.Option{pool.WithAdaptiveSize()}, "", 10, 50},
		"adaptive and max size": {[]pool.Option{pool.WithAdaptiveSize(), pool.WithMaxSize(30)}, "", 10, 30},
		"small max size":        {[]pool.Option{pool.WithMaxSize(4), pool.WithAdaptiveSize()}, "", 4, 4},
		"min size":              {[]pool.Option{pool.WithMinSize(20)}, "", 20, 50},
		"initial size":          {[]pool.Option{pool.WithInitialSize(25)}, "", 25, 50},
		"variable on":           {[]pool.Option{pool.WithMaxSize(30)}, "true", 10, 30},
		"variable off":          {adaptiveTo100, "false", 100, 100},
		"only variable off":     {nil, "false", 10, 10},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("DB_ADAPTIVE_SIZE", tc.adaptiveSizeVariable)
			runWithServer(t, func(t *testing.T, s *server) {
				c := s.openClient(t, append(tc.options, pool.WithEnv("DB"))...)
				require.NoError(t, c.pool.WaitReady(t.Context()))
				assert.Equal(t, tc.expectedLimit, c.getSizeLimit())
				assert.Equal(t, tc.expectedMax, c.pool.Stats().MaxSize)
			})
		})
	}
}

func TestBurstFailsNoRequest(t *testing.T) {
	nestedWithDeadline := withTimeout(5*time.Second, runNestedInTx)
	slowQuery := newFixedQuery(time.Second)
	for name, tc := range map[string]struct {
		options      []pool.Option
		requestCount int
		request      request
	}{
		"queries while holding Rows":       {nil, 20, runNestedInRows},
		"behind a 50 s lock":               {nil, 30, newFixedQuery(50 * time.Second)},
		"behind a lock, beyond 30":         {nil, 50, newFixedQuery(50 * time.Second)},
		"nested in transactions":           {adaptiveTo100, 40, nestedWithDeadline},
		"nested, with the default max":     {nil, 40, nestedWithDeadline},
		"nested in background jobs":        {adaptiveTo100, 40, withBackground(nestedWithDeadline)},
		"WithMaxWait(0)":                   {[]pool.Option{pool.WithMaxWait(0)}, 50, slowQuery},
		"WithMaxWait(0) and background":    {[]pool.Option{pool.WithMaxWait(0)}, 37, withBackground(slowQuery)},
		"WithMaxWait shorter than a dial":  {[]pool.Option{pool.WithMaxWait(20 * ms)}, 50, slowQuery},
		"WithMaxWaiters(0)":                {[]pool.Option{pool.WithMaxWaiters(0)}, 50, slowQuery},
		"WithMaxWaiters(5) beyond the max": {[]pool.Option{pool.WithMaxWaiters(5)}, 55, slowQuery},
	} {
		t.Run(name, func(t *testing.T) {
			runWithServer(t, func(t *testing.T, s *server) {
				var l load
				l.startBurst(s.openClient(t, tc.options...), tc.requestCount, tc.request)
				l.Wait()
				assert.EqualValues(t, tc.requestCount, l.successCount.Load())
			})
		})
	}
}

func TestBurstBeyondMaxSizeIsRejected(t *testing.T) {
	slowQuery := newFixedQuery(time.Second)
	for name, tc := range map[string]struct {
		options              []pool.Option
		request              request
		expectedSuccessCount int
	}{
		"WithMaxWait(0)":           {[]pool.Option{pool.WithMaxWait(0)}, slowQuery, 50},
		"WithMaxWaiters(5)":        {[]pool.Option{pool.WithMaxWaiters(5)}, slowQuery, 55},
		"default background limit": {[]pool.Option{pool.WithMaxWait(0)}, withBackground(slowQuery), 37},
		"WithBackgroundLimit(15)": {
			[]pool.Option{pool.WithMaxWait(0), pool.WithBackgroundLimit(15)}, withBackground(slowQuery), 15,
		},
	} {
		t.Run(name, func(t *testing.T) {
			runWithServer(t, func(t *testing.T, s *server) {
				var l load
				l.startBurst(s.openClient(t, tc.options...), 80, tc.request)
				l.Wait()
				assert.EqualValues(t, tc.expectedSuccessCount, l.successCount.Load())
			})
		})
	}
}

func TestSustainedNestedQueriesFailNoRequest(t *testing.T) {
	skipIfShort(t)
	for name, r := range map[string]request{"foreground": runNestedInTx, "background": withBackground(runNestedInTx)} {
		t.Run(name, func(t *testing.T) {
			runWithServer(t, func(t *testing.T, s *server) {
				var l load
				l.startCallers(s.openClient(t, adaptiveTo100...), 40, 6*time.Second, withTimeout(5*time.Second, r))
				l.Wait()
				assert.Zero(t, l.failureCount.Load())
				assert.Greater(t, l.successCount.Load(), int64(15_000)) // Without a limit, 24,000.
			})
		})
	}
}

func TestSetMaxOpenConnsAboveInitialLimitIsReached(t *testing.T) {
	runWithServer(t, func(t *testing.T, s *server) {
		c := s.openClient(t)
		c.SetMaxOpenConns(30)
		var l load
		l.startCallers(c, 100, 10*time.Second, newFixedQuery(50*ms))
		l.Wait()
		assert.EqualValues(t, 30, s.openCount.Load())
		assert.Greater(t, float64(l.successCount.Load()), 0.9*30*10/0.05)
	})
}

func TestSQLConnBurstUnderWrapperFailsNoRequest(t *testing.T) {
	runWithServer(t, func(t *testing.T, s *server) {
		c := s.openClient(t)
		db := sql.OpenDB(tracingConnector{c.pool})
		defer db.Close()
		db.SetMaxIdleConns(25)
		var l load
		for range 2 { // The second burst finds the closed sql.Conns of the first in sql.DB.
			l.startBurst(c, 20, withTimeout(2*time.Second, func(ctx context.Context, _ *client, _ *rand.Rand) error {
				conn, err := db.Conn(ctx)
				if err != nil {
					return err
				}
				defer conn.Close()
				_, err = conn.ExecContext(ctx, "SELECT work($1)", cost{delay: 5 * ms})
				return err
			}))
			l.Wait()
		}
		assert.EqualValues(t, 40, l.successCount.Load())
	})
}

func TestShortQueriesBesideLongOnesMeetDeadline(t *testing.T) {
	for name, options := range map[string][]pool.Option{"default": nil, "max size 100": adaptiveTo100} {
		t.Run(name, func(t *testing.T) {
			runWithServer(t, func(t *testing.T, s *server) {
				c := s.openClient(t, options...)
				var long, short load
				long.startCallers(c, 12, time.Minute, newFixedQuery(20*time.Second))
				short.startArrivals(c, 100, time.Minute, withTimeout(time.Second, newQuery(ms, 2*ms)))
				long.Wait()
				short.Wait()
				t.Logf("%d short queries succeed and %d fail", short.successCount.Load(), short.failureCount.Load())
				assert.GreaterOrEqual(t, short.successCount.Load(), 19*short.failureCount.Load())
				assert.Zero(t, long.failureCount.Load())
			})
		})
	}
}

func TestServerStallOpensAtMost30Conns(t *testing.T) {
	skipIfShort(t)
	for name, r := range map[string]request{
		"no deadline":  newQuery(ms, 2*ms),
		"1 s deadline": withTimeout(time.Second, newQuery(ms, 2*ms)),
		"distant":      newQuery(10*ms, ms),
		"contended":    contended,
	} {
		t.Run(name, func(t *testing.T) {
			runWithServer(t, func(t *testing.T, s *server) {
				s.stallStart, s.stallEnd = 3*time.Second, 8*time.Second
				c := s.openClient(t, adaptiveTo100...)
				var l load
				l.startArrivals(c, 500, 20*time.Second, r)
				var peakCount int64
				for ; s.getElapsed() < 20*time.Second; time.Sleep(50 * ms) {
					peakCount = max(peakCount, s.openCount.Load())
				}
				l.Wait()
				assert.LessOrEqual(t, peakCount, int64(30))
				assert.Zero(t, c.pool.Stats().Waiting)
			})
		})
	}
}

func TestShortSpikeOpensOneMoreConn(t *testing.T) {
	runWithServer(t, func(t *testing.T, s *server) {
		c := s.openClient(t, append(adaptiveTo100, pool.WithInitialSize(5))...)
		require.NoError(t, c.pool.WaitReady(t.Context()))
		var l load
		l.startBurst(c, 50, newFixedQuery(2*ms))
		l.Wait()
		time.Sleep(time.Minute)
		assert.EqualValues(t, 6, s.loginCount.Load())
		assert.Equal(t, 10, c.getSizeLimit())
	})
}

func TestServerSessionLimitFailsNoRequest(t *testing.T) {
	for _, maxSessions := range []int64{5, 15, 25} {
		runWithServer(t, func(t *testing.T, s *server) {
			s.maxSessions = maxSessions
			var l load
			l.startCallers(s.openClient(t, adaptiveTo100...), 200, 30*time.Second, newFixedQuery(100*ms))
			l.Wait()
			assert.Zero(t, l.failureCount.Load())
			assert.Greater(t, l.successCount.Load(), 270*maxSessions)
		})
	}
}

func TestProbesInSteadyLoadCauseNoLogins(t *testing.T) {
	skipIfShort(t)
	for name, r := range map[string]request{
		"distant":      newQuery(400*ms, ms),
		"intermediate": newQuery(30*ms, 10*ms),
		"contended":    contended,
	} {
		t.Run(name, func(t *testing.T) {
			runWithServer(t, func(t *testing.T, s *server) {
				c := s.openClient(t, adaptiveTo100...)
				var l load
				l.startCallers(c, 200, 80*time.Second, r)
				time.Sleep(20 * time.Second)
				loginCount, limits := s.loginCount.Load(), map[int]bool{}
				for ; s.getElapsed() < 80*time.Second; time.Sleep(100 * ms) {
					limits[c.getSizeLimit()] = true
					require.NoError(t, audit.CheckInvariants(c.pool, 100))
				}
				l.Wait()
				assert.Greater(t, len(limits), 1, "no probe ran")
				assert.Equal(t, loginCount, s.loginCount.Load())
			})
		})
	}
}

func TestSetMaxSizeMovesCeilingOfAdaptivePool(t *testing.T) {
	runWithServer(t, func(t *testing.T, s *server) {
		c := s.openClient(t)
		var l load
		l.startCallers(c, 100, 30*time.Second, newFixedQuery(200*ms))
		for _, tc := range []struct{ maxSize, limitAtOnce, openCount int }{{20, 10, 20}, {4, 4, 4}, {80, 10, 80}} {
			require.NoError(t, c.pool.SetMaxSize(tc.maxSize))
			assert.Equal(t, tc.limitAtOnce, c.getSizeLimit())
			time.Sleep(8 * time.Second)
			assert.EqualValues(t, tc.openCount, s.openCount.Load())
		}
		require.NoError(t, c.pool.SetMaxSize(math.MaxInt))
		l.Wait()
		assert.Zero(t, l.failureCount.Load())
	})
}

func TestIdleTimeoutLowersLimitToMinimum(t *testing.T) {
	runWithServer(t, func(t *testing.T, s *server) {
		c := s.openClient(t)
		var l load
		l.startBurst(c, 40, runNestedInTx)
		l.Wait()
		require.Greater(t, c.getSizeLimit(), 40)
		time.Sleep(11 * time.Minute)
		assert.Equal(t, 10, c.getSizeLimit())
	})
}

func TestLimitErrorNamesRemedyForHolderState(t *testing.T) {
	startLongQueries := func(t *testing.T, c *client) {
		l := new(load)
		l.startBurst(c, 60, newFixedQuery(5*time.Second))
		t.Cleanup(l.Wait)
		time.Sleep(time.Second)
	}
	for name, tc := range map[string]struct {
		options              []pool.Option
		saturate             func(*testing.T, *client)
		expected, unexpected string
	}{
		"leak in an adaptive pool": {
			nil, func(t *testing.T, c *client) { c.holdConns(t, 50) },
			`\(max size 50, 50 active.*nested queries or a connection leak`, "WithMaxWait|size limit",
		},
		"leak in a fixed pool": {
			[]pool.Option{pool.WithMaxSize(3), pool.WithMaxWait(100 * ms)},
			func(t *testing.T, c *client) { c.holdConns(t, 3) },
			"nested queries or a connection leak", "WithMaxWait",
		},
		"slow queries below the max size": {
			nil, startLongQueries,
			`\(size limit 30, max size 50, 30 active.*WithMinSize`, "nested|WithMaxSize",
		},
		"slow queries at the max size": {
			[]pool.Option{pool.WithMaxSize(40)}, startLongQueries,
			"increase WithMaxSize", "nested",
		},
	} {
		t.Run(name, func(t *testing.T) {
			runWithServer(t, func(t *testing.T, s *server) {
				c := s.openClient(t, tc.options...)
				tc.saturate(t, c)
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				err := c.execute(ctx, cost{})
				require.ErrorIs(t, err, pool.ErrLimitReached)
				assert.Regexp(t, tc.expected, err.Error())
				assert.NotRegexp(t, tc.unexpected, err.Error())
			})
		})
	}
}

func TestNestedDeadlockAtMaxSizeErrorNamesNestedQueries(t *testing.T) {
	runWithServer(t, func(t *testing.T, s *server) {
		errs := make(chan error, 60)
		var l load
		l.startBurst(s.openClient(t), cap(errs), func(ctx context.Context, c *client, rng *rand.Rand) error {
			err := runNestedInTx(ctx, c, rng)
			if err != nil {
				errs <- err
			}
			return err
		})
		l.Wait()
		require.NotEmpty(t, errs)
		message := (<-errs).Error()
		assert.Contains(t, message, "nested queries")
		assert.NotContains(t, message, "WithMaxWait")
	})
}
