package scenario_test

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
)

// These tests check that an open sql.Stmt keeps its meaning, and that a closed one holds nothing.

// coldTimeout exceeds the time for which the cache keeps a statement that has run at most once.
const coldTimeout = 11 * time.Second

// stmtRun is a sql.DB over a stmtServer of its own.
type stmtRun struct {
	server *stmtServer
	db     *sql.DB
}

func openStmtBaseline(driver string) stmtRun {
	server := &stmtServer{statementQuirks: quirksByDriver[driver]}
	return stmtRun{server, sql.OpenDB(server)}
}

// openStmtPool disables expiry, because a statement on a new connection rightly has a new meaning.
func openStmtPool(driver, wrapperName string, opts ...pool.Option) stmtRun {
	server := &stmtServer{statementQuirks: quirksByDriver[driver]}
	opts = append(opts, withDriver(driver), pool.WithIdleTimeout(0), pool.WithMaxLifetime(0),
		pool.WithLogger(slog.New(slog.DiscardHandler)))
	connector := pool.NewConnector(server, opts...)
	if wrapper, exists := wrappers[wrapperName]; exists {
		return stmtRun{server, sql.OpenDB(wrapper.Wrap(connector))}
	}
	return stmtRun{server, sql.OpenDB(connector)}
}

func (r stmtRun) prepare(t *testing.T, query string) *sql.Stmt {
	t.Helper()
	stmt, err := r.db.Prepare(query)
	require.NoError(t, err)
	return stmt
}

// assertSameAsBaseline runs program with and without the pool, and compares the servers' logs.
func assertSameAsBaseline(t *testing.T, driver string, program func(*testing.T, stmtRun)) {
	synctest.Test(t, func(t *testing.T) {
		baseline, pooled := openStmtBaseline(driver), openStmtPool(driver, "")
		defer baseline.db.Close()
		defer pooled.db.Close()
		program(t, baseline)
		program(t, pooled)
		expected := baseline.server.takeLog()
		require.NotEmpty(t, expected)
		assert.Equal(t, expected, pooled.server.takeLog())
	})
}

func TestClosedStatementHoldsNoDatabaseLink(t *testing.T) {
	for _, driver := range []string{"oracle", ""} {
		assertSameAsBaseline(t, driver, func(t *testing.T, r stmtRun) {
			failureCount := 0
			for i := range 150 {
				stmt := r.prepare(t, fmt.Sprint("delete from employee@link", i%(maxOpenLinks+1)))
				for range 2 {
					if _, err := stmt.Exec(); err != nil {
						failureCount++
					}
				}
				require.NoError(t, stmt.Close())
			}
			assert.Zero(t, failureCount, "driver %q", driver)
		})
	}
}

// Under this wrapper the borrow, at whose end the pool otherwise closes statements, spans all the calls.
func TestClosedStatementHoldsNoDatabaseLinkOnRetainedHandle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := openStmtPool("oracle", "hides both")
		defer r.db.Close()
		for i := range maxOpenLinks + 1 {
			stmt := r.prepare(t, fmt.Sprint("delete from employee@link", i))
			for _, arg := range []any{7, "abc"} { // The second type needs another statement.
				require.NoError(t, getError(stmt.Exec(arg)))
			}
			require.NoError(t, stmt.Close())
		}
	})
}

func TestClosedStatementOnAnyIdleConnectionDoesNotBlockDDL(t *testing.T) {
	for _, driver := range []string{"oracle", ""} {
		assertSameAsBaseline(t, driver, func(t *testing.T, r stmtRun) {
			stmt := r.prepare(t, "delete from employee")
			var txs []*sql.Tx
			for range 3 {
				tx, err := r.db.Begin()
				require.NoError(t, err)
				require.NoError(t, getError(tx.Stmt(stmt).Exec()))
				txs = append(txs, tx)
			}
			for _, tx := range txs {
				require.NoError(t, tx.Commit())
			}
			require.NoError(t, stmt.Close())
			assert.NoError(t, getError(r.db.Exec("drop table employee")), "driver %q", driver)
		})
	}
}

func TestOracleStatementFirstExecutedAfterSchemaChangeUsesNewSchema(t *testing.T) {
	assertSameAsBaseline(t, "oracle", func(t *testing.T, r stmtRun) {
		stmt := r.prepare(t, "delete from employee")
		time.Sleep(coldTimeout)
		require.NoError(t, getError(r.db.Exec("alter session set current_schema = other")))
		require.NoError(t, getError(stmt.Exec()))
	})
}

func TestEvictedStatementIsPreparedAgainIfNamesResolveAsBefore(t *testing.T) {
	for _, changes := range [][]string{{"use a"}, {"use b", "use a"}, {"alter session set nls_sort = binary"}} {
		assertSameAsBaseline(t, "", func(t *testing.T, r stmtRun) {
			require.NoError(t, getError(r.db.Exec("use a")))
			stmt := r.prepare(t, "delete from employee")
			time.Sleep(coldTimeout)
			for _, change := range changes {
				require.NoError(t, getError(r.db.Exec(change)))
			}
			require.NoError(t, getError(stmt.Exec()))
		})
	}
}

func TestStatementFirstUsedOnConnectionAfterUseGetsThatDatabase(t *testing.T) {
	assertSameAsBaseline(t, "mysql", func(t *testing.T, r stmtRun) {
		tx, err := r.db.Begin()
		require.NoError(t, err)
		stmt := r.prepare(t, "delete from employee")
		require.NoError(t, getError(tx.Exec("use other")))
		require.NoError(t, getError(tx.Stmt(stmt).Exec()))
		require.NoError(t, tx.Commit())
	})
}

func TestEvictedStatementFailsAfterUseUntilItIsPreparedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := openStmtPool("mysql", "")
		defer r.db.Close()
		stmt := r.prepare(t, "delete from employee")
		time.Sleep(coldTimeout)
		require.NoError(t, getError(r.db.Exec("use other")))
		for range 2 {
			require.ErrorContains(t, getError(stmt.Exec()), "call Prepare again")
		}
		require.NoError(t, getError(r.prepare(t, "delete from employee").Exec()))
		assert.Equal(t, []string{"delete from employee in other"}, r.server.takeLog())
	})
}

func TestHookThatChangesDatabaseOverridesPinnedStatement(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := openStmtPool("mysql", "", pool.WithBorrowHook(func(ctx context.Context, s pool.Session) error {
			if tenant := ctx.Value(tenantKey{}); tenant != nil {
				return s.Exec(ctx, fmt.Sprint("use ", tenant))
			}
			return nil
		}))
		defer r.db.Close()
		stmt := r.prepare(t, "delete from employee")
		require.NoError(t, getError(r.db.Exec("use other")))
		require.NoError(t, getError(stmt.ExecContext(context.WithValue(t.Context(), tenantKey{}, "tenant"))))
		assert.Equal(t, []string{"delete from employee in tenant"}, r.server.takeLog())
	})
}

func TestMySQLStatementIsNotPreparedAgainForNullArguments(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(withDriver("mysql"))
		f.prepareStmt("select ?, ?")
		stmt := f.prepareStmt("select ?, ?")
		for _, args := range [][]any{{nil, nil}, {1, nil}, {nil, "a"}, {2, "b"}} {
			f.runStmt(stmt, args...)
		}
		assert.EqualValues(f, 2, f.getStats().StatementMisses)
		f.runStmt(stmt, "a", nil)
		assert.EqualValues(f, 3, f.getStats().StatementMisses)
	})
}
