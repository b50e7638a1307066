package scenario_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/testutil/oracletest"
)

// These tests cover errors that a live session keeps returning.

const oracleDeleteQuery = "delete from EMPLOYEE where ID = :1"

// failDeletesWhile makes oracleDeleteQuery fail with an ORA code whenever
// shouldFail returns true. Pings still succeed.
func (f *oracleFixture) failDeletesWhile(code int, shouldFail func(oracletest.Statement) bool) {
	f.server.Handle(oracleDeleteQuery, func(statement oracletest.Statement) oracletest.Result {
		if shouldFail(statement) {
			return oracletest.Result{Code: code}
		}
		return oracletest.Result{RowsAffected: 1}
	})
}

// countFailedDeletes executes oracleDeleteQuery callCount times, and requires
// every failure to have the given ORA code.
func (f *oracleFixture) countFailedDeletes(callCount, code int) (failureCount int) {
	for id := range callCount {
		if _, err := f.db.ExecContext(f.ctx, oracleDeleteQuery, id); err != nil {
			requireOracleCode(f.t, code, err)
			failureCount++
		}
	}
	return failureCount
}

func TestOracleStaleCursorFailsOneCall(t *testing.T) {
	t.Parallel()
	const callCount = 10
	for _, code := range []int{932, 1007, 1410, 8103} {
		t.Run(fmt.Sprint("ORA-", code), func(t *testing.T) {
			countFailures := func(f *oracleFixture) (failureCount int) {
				stmt, err := f.db.PrepareContext(f.ctx, oracleDeleteQuery)
				require.NoError(t, err)
				defer stmt.Close()
				_, err = stmt.ExecContext(f.ctx, 1)
				require.NoError(t, err)

				var isReparsed atomic.Bool
				f.failDeletesWhile(code, func(statement oracletest.Statement) bool {
					isReparsed.CompareAndSwap(false, statement.Parsed)
					return !isReparsed.Load()
				})
				for range callCount {
					if _, err := stmt.ExecContext(f.ctx, 1); err != nil {
						requireOracleCode(t, code, err)
						failureCount++
					}
				}
				assert.Equal(t, 1, f.server.Counts().Logins)
				return failureCount
			}
			assert.Equal(t, callCount, countFailures(openOracleBaseline(t)))
			assert.Equal(t, 1, countFailures(openOraclePool(t, pool.WithMaxSize(1))))
		})
	}
}

func TestOracleUnusableSessionsFailOneCallEach(t *testing.T) {
	t.Parallel()
	const sessionCount, callCount = 3, 20
	for _, code := range []int{1000, 1219, 4061, 25402} {
		t.Run(fmt.Sprint("ORA-", code), func(t *testing.T) {
			countFailures := func(f *oracleFixture) int {
				f.getSessionIDs(sessionCount)
				lastOldSessionID := f.server.Counts().Logins
				f.failDeletesWhile(code, func(statement oracletest.Statement) bool {
					return statement.Session <= lastOldSessionID
				})
				return f.countFailedDeletes(callCount, code)
			}
			assert.Equal(t, callCount, countFailures(openOracleBaseline(t)))
			assert.Equal(t, sessionCount, countFailures(openOraclePool(t, pool.WithMaxSize(sessionCount))))
		})
	}
}

func TestOracleCursorLeakUnderPreparedStatementReplacesSession(t *testing.T) {
	t.Parallel()
	const tooManyCursors = 1000
	f := openOraclePool(t, pool.WithMaxSize(1))
	stmt, err := f.db.PrepareContext(f.ctx, oracleDeleteQuery)
	require.NoError(t, err)
	defer stmt.Close()
	_, err = stmt.ExecContext(f.ctx, 1)
	require.NoError(t, err)

	f.failDeletesWhile(tooManyCursors, func(statement oracletest.Statement) bool { return statement.Session == 1 })
	_, err = stmt.ExecContext(f.ctx, 1)
	requireOracleCode(t, tooManyCursors, err)
	_, err = stmt.ExecContext(f.ctx, 1)
	require.NoError(t, err)
}

func TestOracleCursorLimitCausedByCacheKeepsSession(t *testing.T) {
	t.Parallel()
	const tooManyCursors = 1000
	f := openOraclePool(t, pool.WithMaxSize(1))
	stmt, err := f.db.PrepareContext(f.ctx, "delete from DEPARTMENT")
	require.NoError(t, err)
	defer stmt.Close()
	_, err = stmt.ExecContext(f.ctx)
	require.NoError(t, err)

	var hasFailed atomic.Bool
	f.failDeletesWhile(tooManyCursors, func(oracletest.Statement) bool { return !hasFailed.Swap(true) })
	assert.Equal(t, 1, f.countFailedDeletes(5, tooManyCursors))
	assert.Equal(t, 1, f.server.Counts().Logins)
}

func TestOracleTransientUnusableErrorKeepsStatefulSession(t *testing.T) {
	t.Parallel()
	const outOfProcessMemory = 4030
	f := openOraclePool(t)
	_, err := f.db.ExecContext(f.ctx, "alter session set current_schema = HR")
	require.NoError(t, err)
	var hasFailed atomic.Bool
	f.failDeletesWhile(outOfProcessMemory, func(oracletest.Statement) bool { return !hasFailed.Swap(true) })

	assert.Equal(t, 1, f.countFailedDeletes(5, outOfProcessMemory))
	statements := f.server.Statements()
	for _, statement := range statements {
		assert.Equal(t, statements[0].Session, statement.Session)
	}
}

func TestOraclePingErrorFromLiveSessionKeepsConn(t *testing.T) {
	t.Parallel()
	const invalidOperation, callCount = 1010, 5
	f := openOraclePool(t, pool.WithMaxSize(1), pool.WithCheckAfter(time.Nanosecond))
	f.server.FailPings(invalidOperation)

	assert.Zero(t, f.countFailedDeletes(callCount, invalidOperation))
	assert.GreaterOrEqual(t, f.server.Counts().Pings, callCount-1)
	assert.Equal(t, 1, f.server.Counts().Logins)
}
