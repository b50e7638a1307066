package scenario_test

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"testing"

	go_ora "github.com/sijms/go-ora/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/testutil/oracletest"
)

const oracleAlterSession = "alter session set NLS_SORT=BINARY_CI"

// countAlteredSessions holds n connections at once, and counts those whose session
// has been altered.
func (f *oracleFixture) countAlteredSessions(n int) int {
	f.t.Helper()
	alteredCount := 0
	for _, id := range f.getSessionIDs(n) {
		if slices.ContainsFunc(f.server.Statements(), func(statement oracletest.Statement) bool {
			return statement.Session == id && statement.Text == oracleAlterSession
		}) {
			alteredCount++
		}
	}
	return alteredCount
}

func TestOracleConnectHookAltersEverySession(t *testing.T) {
	t.Parallel()
	f := openOraclePool(t, pool.WithMaxSize(8), pool.WithInitialSize(5),
		pool.WithConnectHook(func(ctx context.Context, s pool.Session) error {
			return s.Exec(ctx, oracleAlterSession)
		}))
	require.NoError(t, f.pool.WaitReady(f.ctx))
	assert.Len(t, f.server.Statements(), 5, "once in each initial session")
	assert.Equal(t, 8, f.countAlteredSessions(8))
}

func TestOracleAddSessionParamAltersEverySessionAfterRefresh(t *testing.T) {
	t.Parallel()
	f := openOraclePool(t, pool.WithMaxSize(8), pool.WithInitialSize(5))
	require.NoError(t, f.pool.WaitReady(f.ctx))

	require.NoError(t, go_ora.AddSessionParam(f.db, "NLS_SORT", "BINARY_CI"))
	assert.Equal(t, 1, f.countAlteredSessions(5), "go-ora alters only the session that it borrows")

	f.forEachHeldConn(1, func(*sql.Conn) { f.pool.Refresh() }) // An active connection must be closed too.
	assert.Equal(t, 8, f.countAlteredSessions(8))
}

func TestOracleSessionIsAlteredOnceForEachKey(t *testing.T) {
	t.Parallel()
	alterSQLByTenant := map[string]string{
		"a": "alter session set current_schema = A", "b": "alter session set current_schema = B",
	}
	f := openOraclePool(t, pool.WithMaxSize(1), pool.WithSessionKey(getTenant),
		pool.WithBorrowHook(func(ctx context.Context, s pool.Session) error {
			return s.Exec(ctx, alterSQLByTenant[getTenant(ctx)])
		}))
	stmt, err := f.db.PrepareContext(withTenant(f.ctx, "a"), "delete from EMPLOYEE")
	require.NoError(t, err)
	for _, tenant := range []string{"a", "a", "b", "b"} {
		require.NoError(t, getError(stmt.ExecContext(withTenant(f.ctx, tenant))))
	}
	var received []string
	for _, statement := range f.server.Statements() {
		received = append(received, fmt.Sprint(statement.Text, " ", statement.Parsed))
	}
	assert.Equal(t, []string{
		alterSQLByTenant["a"] + " true", "delete from EMPLOYEE true", "delete from EMPLOYEE false",
		alterSQLByTenant["b"] + " true", "delete from EMPLOYEE true", "delete from EMPLOYEE false",
	}, received, "the statement is parsed again in the new schema")
}
