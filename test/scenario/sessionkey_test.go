package scenario_test

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

func withTenant[T string | int](ctx context.Context, tenant T) context.Context {
	return context.WithValue(ctx, tenantKey{}, tenant)
}

func getTenant(ctx context.Context) string {
	if tenant := ctx.Value(tenantKey{}); tenant != nil {
		return fmt.Sprint(tenant)
	}
	return ""
}

func newKeyedTenantOptions() []pool.Option {
	return append(newTenantHooks()[:1], pool.WithSessionKey(getTenant))
}

func (f *fixture) queryAsTenant(tenant string) (conn int) {
	f.Helper()
	conn, err := f.runQuery(withTenant(f.Context(), tenant))
	require.NoError(f, err)
	return conn
}

func TestHooksRunOnlyWhenTheKeyChanges(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(newKeyedTenantOptions()...)
		for _, tenant := range []string{"", "", "a", "a", "b", "b", "", "a"} {
			f.queryAsTenant(tenant)
		}
		assert.Equal(f, []string{"set ", "set a", "set b", "set ", "set a"}, f.getHookCalls())
		s := f.getStats()
		assert.Equal(f, []int64{3, 5, 1}, []int64{s.SessionKeyHits, s.SessionKeySwitches, s.Dials})
	})
}

func TestBorrowerGetsTheIdleConnectionWithItsKey(t *testing.T) {
	cases := map[string]pool.ReuseOrder{"LIFO": pool.LIFO, "FIFO": pool.FIFO}
	runCases(t, cases, func(f *fixture, order pool.ReuseOrder) {
		f.openPool(append(newKeyedTenantOptions(), pool.WithReuseOrder(order), pool.WithMaxSize(50))...)
		var held []driver.Conn
		for tenant := range 50 {
			conn, err := f.pool.Connect(withTenant(f.Context(), tenant))
			require.NoError(f, err)
			held = append(held, conn)
		}
		closeConns(held)
		rng := rand.New(rand.NewPCG(1, 1))
		for range 500 {
			tenant := rng.IntN(50)
			require.Equal(f, tenant+1, f.queryAsTenant(fmt.Sprint(tenant)))
			f.advanceTime(time.Duration(rng.IntN(50)) * ms)
		}
		assert.EqualValues(f, 50, f.getStats().SessionKeySwitches)
	})
}

func TestSessionKeyBoundsHookRoundTripsPerRequest(t *testing.T) {
	type testCase struct {
		tenantCount, callerCount int
		thinkTime                time.Duration
		maxRoundTrips            float64
	}
	runCases(t, map[string]testCase{
		"4 tenants, one caller":                  {4, 1, 0, 5.5},
		"4 tenants, 4 callers":                   {4, 4, 0, 5.5},
		"4 tenants, 4 callers with think time":   {4, 4, 3 * ms, 5.5},
		"1,000 tenants":                          {1000, 4, 0, 6.5},
		"1,000 tenants, callers with think time": {1000, 4, 3 * ms, 6.5},
	}, func(f *fixture, c testCase) {
		const requestCount = 100
		f.server.SetFault(fake.Query, delayBy(ms))
		f.server.SetFault(fake.Exec, delayBy(ms))
		f.openPool(newKeyedTenantOptions()...)
		var wg sync.WaitGroup
		for caller := range c.callerCount {
			wg.Go(func() {
				rng := rand.New(rand.NewPCG(uint64(caller), 1))
				for range requestCount {
					tenant := fmt.Sprint(rng.IntN(c.tenantCount))
					for range 5 {
						f.queryAsTenant(tenant)
						time.Sleep(time.Duration(rng.Float64() * float64(c.thinkTime)))
					}
				}
			})
		}
		wg.Wait()
		roundTripCount := len(f.server.GetCalls(fake.Query, fake.Exec, fake.Ping))
		roundTripsPerRequest := float64(roundTripCount) / float64(requestCount*c.callerCount)
		f.Logf("%.2f round trips on %d connections", roundTripsPerRequest, f.getStats().Dials)
		assert.LessOrEqual(f, roundTripsPerRequest, c.maxRoundTrips)
	})
}

func TestIdleTimeoutShrinksPoolWithSessionKeys(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(10, append(newKeyedTenantOptions(), pool.WithIdleTimeout(time.Minute))...)
		rng := rand.New(rand.NewPCG(1, 1))
		for range 7000 {
			f.queryAsTenant(fmt.Sprint(rng.IntN(1000)))
			time.Sleep(10 * ms)
		}
		assert.LessOrEqual(f, f.getStats().Idle, 3)
	})
}

func TestSessionKeysDoNotChangeWaiterOrder(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(append(newKeyedTenantOptions(), pool.WithMaxSize(1))...)
		held, err := f.pool.Connect(withTenant(f.Context(), "a"))
		require.NoError(f, err)
		waitForFirst := f.startQuery(withTenant(f.Context(), "b"))
		waitForSecond := f.startQuery(withTenant(f.Context(), "a"))
		require.NoError(f, errors.Join(held.Close(), waitForFirst(), waitForSecond()))
		assert.Equal(f, []string{"b", "a"}, f.getQueryTenants())
	})
}

func TestSessionKeyIsInvalidatedOnlyByCallsThatMayChangeSession(t *testing.T) {
	type testCase struct {
		driver         string
		action         func(*fixture, context.Context)
		invalidatesKey bool
	}
	newExecAction := func(query string) func(*fixture, context.Context) {
		return func(f *fixture, ctx context.Context) { require.NoError(f, getError(f.db.ExecContext(ctx, query, 1))) }
	}
	runCases(t, map[string]testCase{
		"a write":     {"pgx", newExecAction("update t set a = 1"), false},
		"SET":         {"pgx", newExecAction("/* why */ set app.tenant = 'b'"), true},
		"set_config":  {"pgx", newExecAction("select set_config('app.tenant', ?, false)"), true},
		"a variable":  {"mysql", newExecAction("select @tenant := ?"), true},
		"a procedure": {"oracle", newExecAction("begin p(?); end;"), true},
		"a prepared SET": {"mysql", func(f *fixture, ctx context.Context) {
			stmt, err := f.db.PrepareContext(ctx, "set @tenant = ?")
			require.NoError(f, errors.Join(err, getError(stmt.ExecContext(ctx, 1))))
		}, true},
		"the driver's connection": {"pgx", func(f *fixture, ctx context.Context) {
			conn, err := f.pool.Connect(ctx)
			require.NoError(f, errors.Join(err, getError(pool.DriverConn(conn)), conn.Close()))
		}, true},
		"a driver that resets the session": {"sqlserver", func(*fixture, context.Context) {}, true},
	}, func(f *fixture, c testCase) {
		f.openPool(append(newKeyedTenantOptions(), withDriver(c.driver))...)
		f.queryAsTenant("a")
		c.action(f, withTenant(f.Context(), "a"))
		assert.Equal(f, 1, f.queryAsTenant("a"))
		assert.Equal(f, c.invalidatesKey, f.getStats().SessionKeySwitches == 2)
	})
}

func TestFailedBorrowHookRecordsNoSessionKey(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(newKeyedTenantOptions()...)
		f.server.FailCalls(fake.Exec, errConstraint)
		require.ErrorIs(f, getError(f.runQuery(withTenant(f.Context(), "a"))), errConstraint)
		f.server.SetFault(fake.Exec, nil)
		f.queryAsTenant("a")
		assert.Equal(f, []string{"set a", "set a"}, f.getHookCalls())
	})
}

func TestSessionKeysOpenNoSecondConnOnEmbeddedDriver(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(append(newKeyedTenantOptions(), withDriver("sqlite"))...)
		for i := range 100 {
			f.queryAsTenant(fmt.Sprint(i % 3))
		}
		assert.EqualValues(f, 1, f.getStats().Dials)
	})
}
