package scenario_test

import (
	"context"
	"database/sql/driver"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

// sessionPooler models PgBouncer in session mode. Every login succeeds. A connection's first round trip waits for
// a server session, which it then keeps until it is closed.
type sessionPooler struct {
	sessions chan struct{}
	holders  sync.Map // set of Call.Conn
}

func (f *fixture) startSessionPooler(sessionCount int, queryTime time.Duration) {
	pooler := &sessionPooler{sessions: make(chan struct{}, sessionCount)}
	f.server.SetFault(fake.Reset, pooler.waitForSession)
	f.server.SetFault(fake.Close, pooler.releaseSession)
	f.server.SetFault(fake.Query, func(call fake.Call) error {
		if err := pooler.waitForSession(call); err != nil {
			return err
		}
		return delayBy(queryTime)(call)
	})
}

func (p *sessionPooler) waitForSession(call fake.Call) error {
	if _, hasSession := p.holders.Load(call.Conn); hasSession {
		return nil
	}
	select {
	case p.sessions <- struct{}{}:
		p.holders.Store(call.Conn, true)
		return nil
	case <-call.Ctx.Done():
		return driver.ErrBadConn // as pgx's ResetSession does
	}
}

func (p *sessionPooler) releaseSession(call fake.Call) error {
	_, hadSession := p.holders.LoadAndDelete(call.Conn)
	if hadSession {
		<-p.sessions
	}
	return nil
}

// runQueriesWithTimeout runs n queries concurrently, and returns the duration of the slowest.
func (f *fixture) runQueriesWithTimeout(n int, timeout time.Duration) time.Duration {
	return measureDuration(func() {
		var callers sync.WaitGroup
		for range n {
			callers.Go(func() { assert.NoError(f, getError(f.runQuery(f.contextWithTimeout(timeout)))) })
		}
		callers.Wait()
	})
}

func TestCallersBeyondSessionPoolerSizeGetReturnedSessions(t *testing.T) {
	for _, driverName := range []string{"pgx", "postgres", "pgdriver"} {
		for _, queryTime := range []time.Duration{50 * ms, 2 * time.Second, 20 * time.Second} {
			t.Run(fmt.Sprint(driverName, "/", queryTime), func(t *testing.T) {
				runWithFixture(t, func(f *fixture) {
					f.startSessionPooler(20, queryTime)
					f.openPool(withDriver(driverName), pool.WithMaxSize(50))
					duration := f.runQueriesWithTimeout(30, time.Minute)
					assert.Less(f, duration, max(queryTime, time.Second)*5/4+queryTime)
					assert.LessOrEqual(f, f.server.CountCalls(fake.Connect), 30)
					assert.Zero(f, f.getStats().Closes[pool.ClosedDead])
				})
			})
		}
	}
}

func TestCallersBeyondSessionPoolerSizeGetReturnedSessionsIfResetDoesNotPing(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.startSessionPooler(20, 2*time.Second)
		f.server.SetFault(fake.Reset, nil) // as with pgx's OptionShouldPing
		f.openPool(withDriver("pgx"), pool.WithMaxSize(50))
		assert.Less(f, f.runQueriesWithTimeout(30, time.Minute), 5*time.Second)
	})
}

func TestCallerWithBlockedFirstResetTakesIdleConn(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.server.SetFault(fake.Reset, func(call fake.Call) error {
			if call.Conn > 1 {
				<-call.Ctx.Done()
				return driver.ErrBadConn
			}
			return nil
		})
		f.openPool(withDriver("pgx"))
		held := f.borrowConn()
		time.AfterFunc(10*time.Second, func() { _ = held.Close() })
		assert.Equal(f, 1, f.mustQuery())
		assert.Equal(f, 2, f.server.CountCalls(fake.Connect))
		assert.Empty(f, f.logs.String())
	})
}

func TestSlowFirstResetCompletesIfNoOtherConnIsReady(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.server.SetFault(fake.Reset, delayBy(20*time.Second))
		f.openPool(withDriver("pgx"), pool.WithInitialSize(2))
		require.NoError(f, f.pool.WaitReady(f.Context()))
		assert.Equal(f, 20*time.Second, measureDuration(func() { f.mustQuery() }))
		assert.Zero(f, f.getStats().Closes)
	})
}

func TestTimeoutInFirstResetMatchesContextError(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.startSessionPooler(1, 0)
		f.openPool(withDriver("pgx"))
		defer f.borrowConn().Close()
		_, err := f.runQuery(f.contextWithTimeout(time.Second))
		assert.ErrorIs(f, err, context.DeadlineExceeded)
		assert.Equal(f, 2, f.server.CountCalls(fake.Connect))
		assert.Empty(f, f.logs.String())
	})
}

func TestLongFirstQueryClosesAtMostOneIdleConn(t *testing.T) {
	for driverName, expectedCloses := range map[string]int{"postgres": 1, "pgx": 0, "mysql": 0} {
		runWithFixture(t, func(f *fixture) {
			f.server.SetFault(fake.Reset, delayBy(ms)) // It waits for the server, as pgx's does.
			f.server.SetFault(fake.Query, delayBy(5*time.Minute))
			f.openWarmPool(8, withDriver(driverName))
			held := f.borrowConns(8)
			waitForQuery := f.startQuery(f.Context())
			closeConns(held)
			require.NoError(f, waitForQuery())
			assert.EqualValues(f, expectedCloses, f.getStats().Closes[pool.ClosedIdle], driverName)
		})
	}
}

func TestUnresponsiveIdleConnFailsAtMostTwoCallsWithShortDeadlines(t *testing.T) {
	for _, driverName := range []string{"pgx", "postgres", "oracle", ""} {
		for _, maxSize := range []int{1, 10} {
			runCases(t, map[string]bool{
				fmt.Sprint(driverName, "/", maxSize, "/honors contexts"):  true,
				fmt.Sprint(driverName, "/", maxSize, "/ignores contexts"): false,
			}, func(f *fixture, honorsContext bool) {
				f.server.SetFault(fake.Connect, delayBy(20*ms))
				f.openWarmPool(1, withDriver(driverName), pool.WithMaxSize(maxSize))
				fault := forFirstConns(1, f.blockUntilReleased)
				if honorsContext {
					fault = forFirstConns(1, delayBy(time.Hour))
				}
				f.server.SetFault(fake.Ping, fault)
				f.server.SetFault(fake.Reset, fault)
				f.advanceTime(time.Minute)
				assert.LessOrEqual(f, f.countFailedQueriesWithTimeout(20, 100*ms), 2)
			})
		}
	}
}

func TestUnresponsiveStatefulConnFailsAtMostTwoCallsWithShortDeadlines(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(withDriver("oracle"))
		f.mustExec("alter session set nls_sort = binary_ci")
		f.server.SetFault(fake.Ping, forFirstConns(1, f.blockUntilReleased))
		f.advanceTime(time.Minute)
		assert.LessOrEqual(f, f.countFailedQueriesWithTimeout(20, 100*ms), 2)
	})
}

// countFailedQueriesWithTimeout is countFailedQueries with a timeout for each query.
func (f *fixture) countFailedQueriesWithTimeout(n int, timeout time.Duration) (failureCount int) {
	for range n {
		if _, err := f.runQuery(f.contextWithTimeout(timeout)); err != nil {
			failureCount++
		}
	}
	return failureCount
}
