package scenario_test

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

func newTenantHooks() []pool.Option {
	newExecHook := func(query string) pool.Hook {
		return func(ctx context.Context, s pool.Session) error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return s.Exec(ctx, query, ctx.Value(tenantKey{}))
		}
	}
	return []pool.Option{
		pool.WithBorrowHook(newExecHook("select set ?")), pool.WithReturnHook(newExecHook("select clear ?")),
	}
}

// newKeyedTenantHooks works under a wrapper too, and for a caller of Connect.
func newKeyedTenantHooks() []pool.Option {
	return append(newTenantHooks(), pool.WithSessionKey(getTenant))
}

func (f *fixture) getHookCalls() (calls []string) {
	for _, call := range f.server.GetCalls(fake.Exec) {
		calls = append(calls, fmt.Sprint(strings.Fields(call.SQL)[1], " ", call.Args[0].Value))
	}
	return calls
}

func TestHooksRunStatementsWithArgumentsOnEveryInterfaceSet(t *testing.T) {
	for _, interfaces := range fake.InterfaceSets {
		t.Run(string(interfaces), func(t *testing.T) {
			runWithInterfaceSet(t, interfaces, func(f *fixture) {
				var retainedSession pool.Session
				f.openPool(append(newTenantHooks(),
					pool.WithConnectHook(func(ctx context.Context, s pool.Session) error {
						retainedSession = s
						return s.Exec(ctx, "select connect ?", int8(1))
					}))...)
				for _, tenant := range []string{"a", "b"} {
					require.NoError(f, getError(f.runQuery(context.WithValue(f.Context(), tenantKey{}, tenant))))
				}
				assert.Error(f, retainedSession.Exec(f.Context(), "select late ?", 1))
				assert.Equal(f, []string{"connect 1", "set a", "clear a", "set b", "clear b"}, f.getHookCalls())
				assert.IsType(f, int64(0), f.server.GetCalls(fake.Exec)[0].Args[0].Value)
			})
		})
	}
}

func TestReturnHookRunsAfterCancellationWithoutDelayingTheCaller(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(newTenantHooks()...)
		f.server.SetFault(fake.Query, delayBy(time.Hour))
		f.server.SetFault(fake.Exec, delayBy(100*ms))
		ctx := context.WithValue(f.contextWithTimeout(time.Second), tenantKey{}, "a")
		assert.Equal(f, time.Second, measureDuration(func() { require.Error(f, getError(f.runQuery(ctx))) }))
		f.advanceTime(time.Second)
		assert.Equal(f, []string{"set a", "clear a"}, f.getHookCalls())
		assert.Equal(f, 1, f.getStats().Idle)
	})
}

func TestHookThatAlwaysFailsClosesConnsAndLimitsDialRate(t *testing.T) {
	errHook := errors.New("no such tenant: secret")
	hooks := map[string]pool.Hook{
		"fails":  func(context.Context, pool.Session) error { return errHook },
		"panics": func(context.Context, pool.Session) error { panic(errHook) },
	}
	for kind, option := range map[string]func(pool.Hook) pool.Option{
		"connect": pool.WithConnectHook, "borrow": pool.WithBorrowHook, "return": pool.WithReturnHook,
	} {
		t.Run(kind, func(t *testing.T) {
			runCases(t, hooks, func(f *fixture, hook pool.Hook) {
				var closeEventCount atomic.Int64
				f.openPool(option(hook), pool.WithObserver(pool.Observer{Close: func(e pool.CloseEvent) {
					assert.ErrorContains(f, e.HookErr, errHook.Error())
					closeEventCount.Add(1)
				}}))
				var callers []func() error
				for range 50 {
					callers = append(callers, f.startQuery(f.Context()))
				}
				elapsed := measureDuration(func() {
					for _, waitForQuery := range callers {
						if kind == "return" {
							assert.NoError(f, waitForQuery())
						} else {
							assert.ErrorContains(f, waitForQuery(), errHook.Error())
						}
					}
				})
				assert.LessOrEqual(f, f.server.CountCalls(fake.Connect), 3+int(elapsed/(50*ms)), "dials")
				assert.Zero(f, f.getStats().Idle)
				assert.Positive(f, closeEventCount.Load())
				assert.Equal(f, closeEventCount.Load(), f.getStats().Closes[pool.ClosedByHook])
				assert.Equal(f, 1, f.logs.CountOccurrences("level=WARN"))
				assert.Equal(f, 1, f.logs.CountOccurrences("the "+kind+" hook failed"))
				assert.NotContains(f, f.logs.String(), "secret")
			})
		})
	}
}

func TestBorrowHookOnDeadConnRetriesOnAnotherConn(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(3, newKeyedTenantHooks()...)
		f.server.KillAllSessions()
		assert.Equal(f, 4, f.mustQuery())
	})
}

func TestHookErrorIsNotRetriedAsErrBadConn(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.server.FailCalls(fake.Exec, driver.ErrBadConn)
		f.openPool(newTenantHooks()...)
		assert.ErrorContains(f, getError(f.runQuery(f.Context())), "borrow hook: driver: bad connection")
		assert.Equal(f, 1, f.server.CountCalls(fake.Exec))
	})
}

func TestConnIsClosedWhenDriverIsValidReturnsFalse(t *testing.T) {
	runCases(t, map[string]fake.Op{
		"after the query": fake.Query, "after the return hook": fake.Exec,
	}, func(f *fixture, lastOp fake.Op) {
		f.openPool(pool.WithReturnHook(func(ctx context.Context, s pool.Session) error {
			return s.Exec(ctx, "select clear")
		}))
		f.server.SetFault(lastOp, func(fake.Call) error {
			f.server.FailCalls(fake.Validate, errUnclassified)
			return nil
		})
		f.mustQuery()
		assert.EqualValues(f, 1, f.getStats().Closes[pool.ClosedDead])
	})
}
