package scenario_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
	"github.com/pool/pool/internal/testutil/fakewrapper"
)

// These tests are for wrappers that send statements of their own.

// wrapConns replaces the fixture's DB with one under config, beneath which wrap is applied to each connection.
func (f *fixture) wrapConns(config fakewrapper.Config, wrap func(poolConn) poolConn) {
	closeOnCleanup(f, f.db)
	config.HidesClose = true
	f.db = sql.OpenDB(config.Wrap(connectFunc(func(ctx context.Context) (driver.Conn, error) {
		conn, err := f.pool.Connect(ctx)
		if err != nil {
			return nil, err
		}
		return wrap(conn.(poolConn)), nil
	})))
}

func newStatementSender(query string) func(context.Context, driver.ExecerContext) error {
	return func(ctx context.Context, conn driver.ExecerContext) error {
		return getError(conn.ExecContext(ctx, query, nil))
	}
}

// auditingConn sends an ad hoc statement before each query of a prepared statement.
type auditingConn struct{ poolConn }

type auditingStmt struct {
	driver.Stmt
	conn poolConn
}

func (c auditingConn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	stmt, err := c.poolConn.PrepareContext(ctx, query)
	if err != nil {
		return nil, err
	}
	return auditingStmt{stmt, c.poolConn}, nil
}

func (s auditingStmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	if _, err := s.conn.ExecContext(ctx, "select audit()", nil); err != nil {
		return nil, err
	}
	return s.Stmt.(driver.StmtQueryContext).QueryContext(ctx, args)
}

// sqlTxConn implements transactions in SQL, as a wrapper does for SQLite's BEGIN IMMEDIATE.
type sqlTxConn struct{ poolConn }

func (c sqlTxConn) BeginTx(ctx context.Context, _ driver.TxOptions) (driver.Tx, error) {
	return c, getError(c.ExecContext(ctx, "begin", nil))
}

func (c sqlTxConn) Commit() error {
	return getError(c.ExecContext(context.Background(), "commit", nil))
}

func (c sqlTxConn) Rollback() error {
	return getError(c.ExecContext(context.Background(), "rollback", nil))
}

func TestArgumentsAreConvertedAfterWrappersOwnStatement(t *testing.T) {
	runCases(t, wrappers, func(f *fixture, config fakewrapper.Config) {
		f.openPool()
		config.BeforeStatement = newStatementSender("select audit()")
		f.wrapDB(config)
		f.mustExec("update t", 7, fake.Hint{}, sql.NullString{String: "a", Valid: true})
		expected := []driver.NamedValue{{Ordinal: 1, Value: int64(7)}, {Ordinal: 2, Value: "a"}}
		assert.Equal(f, expected, f.server.GetCalls(fake.Exec)[1].Args)
	})
}

func TestWrappersOwnStatementInStmtKeepsSQLConnOnOneSession(t *testing.T) {
	runCases(t, wrappers, func(f *fixture, config fakewrapper.Config) {
		f.openWarmPool(3, pool.WithReuseOrder(pool.FIFO))
		f.wrapConns(config, func(conn poolConn) poolConn { return auditingConn{conn} })
		conn := f.openConnAs("")
		stmt, err := conn.PrepareContext(f.Context(), "select 1")
		require.NoError(f, err)
		defer stmt.Close()
		require.NoError(f, stmt.QueryRow().Scan(new(int), new(string)))
		calls := f.server.GetCalls(fake.Prepare, fake.Exec, fake.Query)
		for _, call := range calls {
			assert.Equal(f, calls[0].Conn, call.Conn, call)
		}
	})
}

func TestStatementInWrappersConnectAppliesToEveryLaterCall(t *testing.T) {
	for callerName, runInsert := range map[string]func(*fixture){
		"sql.DB": func(f *fixture) { f.mustExec("insert into items values (1)") },
		"sql.DB after Ping": func(f *fixture) {
			require.NoError(f, f.db.Ping())
			f.mustExec("insert into items values (1)")
		},
	} {
		t.Run(callerName, func(t *testing.T) {
			runCases(t, wrappers, func(f *fixture, config fakewrapper.Config) {
				f.assertInitializedAfterRefresh(config, runInsert)
			})
		})
	}
}

func TestSQLConnGetsSessionThatWrappersConnectHasInitialized(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.assertInitializedAfterRefresh(fakewrapper.Config{HidesIsValid: true}, func(f *fixture) {
			conn, err := f.db.Conn(f.Context())
			require.NoError(f, err)
			defer conn.Close()
			require.NoError(f, getError(conn.ExecContext(f.Context(), "insert into items values (1)")))
		})
	})
}

// assertInitializedAfterRefresh calls runInsert on two connections in turn, under a wrapper that sends a SET
// in Connect.
func (f *fixture) assertInitializedAfterRefresh(config fakewrapper.Config, runInsert func(*fixture)) {
	f.openStateful()
	config.AfterConnect = newStatementSender("set search_path = app")
	f.wrapDB(config)
	for range 2 {
		runInsert(f)
		runInsert(f)
		f.pool.Refresh()
		f.advanceTime(time.Minute)
	}
	isInitialized := map[int]bool{}
	for _, execution := range f.server.GetExecutions() {
		isInitialized[execution.Conn] = isInitialized[execution.Conn] || execution.SQL == "set search_path = app"
		assert.True(f, isInitialized[execution.Conn], "%q on connection %d", execution.SQL, execution.Conn)
	}
	assert.Len(f, isInitialized, 2)
	assert.Len(f, f.server.GetCommittedRows(), 4)
}

func TestTxThatWrapperBeginsInSQLKeepsItsSession(t *testing.T) {
	runCases(t, wrappers, func(f *fixture, config fakewrapper.Config) {
		f.openStateful(pool.WithSessionKey(getTenant))
		f.wrapConns(config, func(conn poolConn) poolConn { return sqlTxConn{conn} })
		ctx := withTenant(f.Context(), "a")
		tx, err := f.db.BeginTx(ctx, nil)
		require.NoError(f, err)
		f.advanceTime(time.Second)
		require.NoError(f, getError(f.db.ExecContext(ctx, "insert into items values (1)")))
		assert.Equal(f, []string{"items(1)"}, f.server.GetCommittedRows())
		stmt, err := tx.Prepare("insert into items values (2)")
		require.NoError(f, err)
		require.NoError(f, errors.Join(getError(stmt.Exec()), tx.Commit()))
		assert.Equal(f, []string{"items(1)", "items(2)"}, f.server.GetCommittedRows())
		f.advanceTime(reclaimDelay)
		assert.Zero(f, f.getStats().Active)
	})
}

func TestFailedCommitOfTxThatWrapperBeginsInSQLIsRolledBack(t *testing.T) {
	runCases(t, wrappers, func(f *fixture, config fakewrapper.Config) {
		f.openStateful()
		f.wrapConns(config, func(conn poolConn) poolConn { return sqlTxConn{conn} })
		tx, err := f.db.Begin()
		require.NoError(f, err)
		require.NoError(f, getError(tx.Exec("insert into items values (1)")))
		f.server.SetFault(fake.Exec, func(call fake.Call) error {
			if call.SQL == "commit" {
				return errConstraint
			}
			return nil
		})
		require.ErrorIs(f, tx.Commit(), errConstraint)
		f.mustExec("insert into items values (2)")
		assert.Equal(f, []string{"items(2)"}, f.server.GetCommittedRows())
		assert.Equal(f, 1, f.server.CountCalls(fake.Connect))
	})
}

// cleanupConn sends a statement after each commit.
type cleanupConn struct{ poolConn }

type cleanupTx struct {
	driver.Tx
	conn poolConn
}

func (c cleanupConn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	tx, err := c.poolConn.BeginTx(ctx, opts)
	return cleanupTx{tx, c.poolConn}, err
}

func (t cleanupTx) Commit() error {
	if err := t.Tx.Commit(); err != nil {
		return err
	}
	return getError(t.conn.ExecContext(context.Background(), "reset role", nil))
}

func TestWrappersStatementAfterCommitRunsOnConnThatIsDueToClose(t *testing.T) {
	runCases(t, wrappers, func(f *fixture, config fakewrapper.Config) {
		f.openPool()
		f.wrapConns(config, func(conn poolConn) poolConn { return cleanupConn{conn} })
		tx, err := f.db.Begin()
		require.NoError(f, err)
		f.pool.Refresh()
		assert.NoError(f, tx.Commit())
		f.mustQuery() // Directly after a statement that may have written, a call may still be the wrapper's.
		assert.Equal(f, 2, f.mustQuery())
	})
}
