package scenario_test

import (
	"context"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

func TestIncidentIsLoggedAtStartAndEndWithPoolName(t *testing.T) {
	type incident struct {
		start, end string
		cause      func(*fixture)
	}
	name := pool.WithName("orders")
	runCases(t, map[string]incident{
		"full pool": {"timing out at a full pool", `connection limit have ended" pool=orders duration=1m20s timeouts=3`,
			func(f *fixture) {
				f.openPool(name, pool.WithMaxSize(1))
				defer f.borrowConn().Close()
				for range 3 {
					require.ErrorIs(f, getError(f.runQuery(f.contextWithTimeout(40*time.Second))), pool.ErrLimitReached)
				}
			}},
		"failing dials": {"cannot open connections", `opened again" pool=orders duration=10s failed_dials=2`,
			func(f *fixture) {
				f.openPool(name)
				f.server.FailCalls(fake.Connect, errRefused)
				for range 2 {
					require.Equal(f, 1, f.countFailedQueries(1))
					f.advanceTime(10 * time.Second)
				}
				f.server.SetFault(fake.Connect, nil)
				f.mustQuery()
			}},
		"read-only failover": {"refused a write as read-only",
			`read-only connections has ended" pool=orders duration=0s closed_connections=4`, func(f *fixture) {
				f.openWarmPool(4, name)
				f.server.SetFault(fake.Exec, forFirstConns(4, func(fake.Call) error { return errReadOnly }))
				require.ErrorIs(f, getError(f.db.Exec("update t set a = 1")), errReadOnly)
				f.mustExec("update t set a = 1")
			}},
		"failover by ErrBadConn": {"a connection is dead",
			`dead connections has ended" pool=orders duration=0s closed_connections=4`, func(f *fixture) {
				f.openWarmPool(4, name)
				f.server.SetFault(fake.Exec, forFirstConns(4, func(fake.Call) error { return driver.ErrBadConn }))
				f.mustExec("update t set a = 1")
			}},
		"restart": {"a connection is dead", `dead connections has ended" pool=orders duration=0s closed_connections=4`,
			func(f *fixture) {
				f.openWarmPool(4, name)
				f.server.KillAllSessions()
				f.advanceTime(2 * time.Second)
				f.mustQuery()
			}},
		"abandoned calls": {"abandoned a call", `closes have ended" pool=orders duration=0s abandoned_calls=2`,
			func(f *fixture) {
				f.openWarmPool(2, name)
				f.server.SetFault(fake.Close, f.blockUntilReleased)
				f.pool.Refresh()
			}},
		"unresponsive server": {"CheckHealth is failing",
			`CheckHealth failures have ended" pool=orders duration=2s failures=3`, func(f *fixture) {
				f.openPool(name)
				f.server.SetFault(fake.Connect, delayBy(10*time.Second))
				for range 3 {
					require.ErrorIs(f, f.runProbe(), context.DeadlineExceeded)
				}
			}},
		"failing hook": {"a hook is failing", `hook failures have ended" pool=orders duration=1s failures=2`,
			func(f *fixture) {
				f.openPool(name, pool.WithBorrowHook(func(context.Context, pool.Session) error {
					return errors.New("denied")
				}))
				for range 2 {
					require.Equal(f, 1, f.countFailedQueries(1))
					f.advanceTime(time.Second)
				}
			}},
		"panics": {"recovered from a panic", `panics have ended" pool=orders duration=0s panics=2`, func(f *fixture) {
			f.openPool(name, pool.WithObserver(pool.Observer{Return: func(pool.ReturnEvent) { panic("observer") }}))
			require.Zero(f, f.countFailedQueries(2))
		}},
		"slow statement": {"still running a statement", `was returned" pool=orders conn=1 held=5.5s`, func(f *fixture) {
			f.openPool(name, pool.WithLeakThreshold(time.Second))
			f.server.SetFault(fake.Exec, delayBy(5500*ms))
			f.mustExec("update t set a = 1")
		}},
		"leak": {"possible connection leak", `was returned" pool=orders conn=1 held=3s`, func(f *fixture) {
			f.openPool(name, pool.WithLeakThreshold(time.Second))
			defer f.borrowConn().Close()
			f.advanceTime(3 * time.Second)
		}},
	}, func(f *fixture, c incident) {
		c.cause(f)
		f.advanceTime(2 * time.Minute)
		lines := strings.Split(strings.TrimSpace(f.logs.String()), "\n")
		require.Len(f, lines, 2)
		assert.Contains(f, lines[0], c.start)
		assert.Contains(f, lines[0], " pool=orders")
		assert.Contains(f, lines[1], c.end)
	})
}

func TestDialTimeoutHiddenByDriverIsReportedAndCallerGetsDriverError(t *testing.T) {
	runCases(t, map[string]time.Duration{
		"default timeout": 30 * time.Second, "explicit timeout": 2 * time.Second,
	}, func(f *fixture, timeout time.Duration) {
		var opts []pool.Option
		if timeout != 30*time.Second {
			opts = append(opts, pool.WithConnectTimeout(timeout))
		}
		f.openPool(opts...)
		f.server.SetFault(fake.Connect, func(call fake.Call) error { <-call.Ctx.Done(); return net.ErrClosed })
		expected := fmt.Sprintf("the dial exceeded the connect timeout of %v: use of closed network connection",
			timeout)

		assert.Equal(f, net.ErrClosed, getError(f.runQuery(context.Background())))
		f.advanceTime(ms)
		assert.Equal(f, 1, f.logs.CountOccurrences(expected))
		assert.ErrorIs(f, f.getStats().DialError, net.ErrClosed)
		encoded, err := json.Marshal(f.getStats())
		require.NoError(f, err)
		assert.Contains(f, string(encoded), expected)

		assert.Equal(f, net.ErrClosed, f.pool.RotateConnector(context.Background(), f.server))
		assert.Equal(f, 2, f.logs.CountOccurrences(expected))
		assert.ErrorContains(f, f.runProbe(), expected)
	})
}

func TestCheckHealthLogsNothingForCancellationDialErrorOrClosedPool(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool()
		ctx, cancel := context.WithCancel(f.Context())
		cancel()
		require.ErrorIs(f, f.pool.CheckHealth(ctx), context.Canceled)
		f.server.FailCalls(fake.Connect, errRefused)
		require.ErrorIs(f, f.runProbe(), errRefused)
		require.NoError(f, f.pool.Close())
		require.ErrorIs(f, f.runProbe(), pool.ErrClosed)
		assert.NotContains(f, f.logs.String(), "CheckHealth")
	})
}

func TestCloseEndsOpenIncident(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(pool.WithMaxSize(1), pool.WithMaxWait(0))
		defer f.borrowConn().Close()
		require.Equal(f, 2, f.countFailedQueries(2))
		require.NoError(f, f.pool.Close())
		assert.Contains(f, f.logs.String(), `have ended" duration=0s timeouts=2 pool_closed=true`)
		f.advanceTime(time.Hour)
		assert.Equal(f, 1, f.logs.CountOccurrences("have ended"))
	})
}

func TestConnLostToItsOwnCancellationIsNotLogged(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool()
		f.server.SetFault(fake.Query, delayBy(time.Hour))
		f.server.FailCalls(fake.Validate, driver.ErrBadConn)
		require.Error(f, getError(f.runQuery(f.contextWithTimeout(time.Second))))
		require.EqualValues(f, 1, f.getStats().Closes[pool.ClosedDiscarded])
		assert.Empty(f, f.logs.String())
	})
}

func TestRecoveryLineGivesTheDurationOfTheFailures(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.server.SetFault(fake.Connect, forFirstConns(1, func(fake.Call) error {
			time.Sleep(time.Second)
			return errUnclassified
		}))
		f.openPool(pool.WithMaxSize(1))
		require.Error(f, f.pool.WaitReady(f.Context()))
		f.advanceTime(time.Hour)
		f.mustQuery()
		assert.Contains(f, f.logs.String(), `opened again" duration=1s`)
	})
}

func TestFailingCheckQueryIsNotLoggedAsARestart(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(1, pool.WithCheckQuery(checkQuery))
		f.server.FailCalls(fake.Query, errConstraint)
		require.Error(f, f.pool.CheckHealth(f.Context()))
		f.advanceTime(time.Second)
		assert.Equal(f, 1, f.logs.CountOccurrences("the check query failed"))
		assert.Zero(f, f.logs.CountOccurrences("restart"))
	})
}
