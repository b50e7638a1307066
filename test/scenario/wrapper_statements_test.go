package scenario_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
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
