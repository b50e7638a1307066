package ecosystem

import (
	"context"
	"database/sql"
	"fmt"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/lib/pq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/integration/internal/servers"
)

// The Makefile also runs the tests named TestAnyWrapperVersion... on XSAM/otelsql v0.42.0, which hides
// IsValid, and on New Relic v3.35.1, which hides ResetSession too. They must not depend on either field.

// Other tests rely on wrapper.hidesResetSession. This one verifies it, without the pool.
func TestWrapperForwardsResetSessionAsListed(t *testing.T) {
	dsn := servers.NewPostgres(t).DSN()
	forEachWrapper(t, func(t *testing.T, w wrapper) {
		var resetTenants []string
		db := w.openDB(newPgxConnector(t, dsn, stdlib.OptionResetSession(func(ctx context.Context, _ *pgx.Conn) error {
			resetTenants = append(resetTenants, getTenant(ctx))
			return nil
		})))
		defer db.Close()
		for _, tenant := range []string{"ann", "bob", "eve"} {
			conn, err := db.Conn(withTenant(t.Context(), tenant))
			require.NoError(t, err)
			require.NoError(t, conn.Close())
		}

		if w.hidesResetSession {
			assert.Empty(t, resetTenants)
		} else {
			assert.Equal(t, []string{"bob", "eve"}, resetTenants, "each reuse forwards the caller's context")
		}
	})
}

func TestAnyWrapperVersionServesMoreFirstCallersThanMaxSize(t *testing.T) {
	const poolSize, callerCount = 2, 10
	dsn := servers.NewPostgres(t).DSN()
	forEachWrapper(t, func(t *testing.T, w wrapper) {
		db, connector := w.openPool(t, "pgx", dsn, pool.WithMaxSize(poolSize))
		path := findQueryPath(t, buildQueryPaths(t, db, sleepAndGetSessionQueries["pgx"], 0.02), "DB")
		runBurst(t, path, callerCount)
		assert.LessOrEqual(t, connector.Stats().Dials, int64(poolSize))
	})
}

func TestAnyWrapperVersionReusesConnectionWithoutIdleHandles(t *testing.T) {
	dsn := servers.NewPostgres(t).DSN()
	forEachWrapper(t, func(t *testing.T, w wrapper) {
		db, connector := w.openPool(t, "pgx", dsn)
		db.SetMaxIdleConns(0)
		for i := range 20 {
			assert.Equal(t, i, queryInt(t, db, fmt.Sprint("select ", i)))
		}
		assert.EqualValues(t, 1, connector.Stats().Dials)
	})
}

func TestAnyWrapperVersionRunsEachSQLConnAndCallAsItsOwnTenant(t *testing.T) {
	tc := newRowLevelSecurityTenancy(t, servers.NewPostgres(t))
	forEachWrapper(t, func(t *testing.T, w wrapper) {
		db, _ := w.openPool(t, tc.driver, tc.dsn, tc.withKeyOptions()...)
		for _, tenant := range []string{"ann", "bob", "eve"} {
			conn, err := db.Conn(withTenant(t.Context(), tenant))
			require.NoError(t, err)
			for _, callTenant := range []string{tenant, "fay", "gus"} {
				tc.assertReadsTenant(withTenant(t.Context(), callTenant), t, conn, callTenant, "on "+tenant+"'s Conn")
			}
			require.NoError(t, conn.Close())
		}
	})
}

// pgx is excluded: it discards a connection that is returned in a transaction.
func TestRawTxInSeparateCallsRollsBackUnderWrapper(t *testing.T) {
	testRollback := func(t *testing.T, db *sql.DB) {
		for _, query := range []string{"create table if not exists note (id integer)", "delete from note"} {
			require.NoError(t, newExecChange(query)(t.Context(), db))
		}
		for range 3 {
			for _, query := range []string{"begin", "insert into note values (1)", "rollback"} {
				require.NoError(t, newExecChange(query)(t.Context(), db), query)
			}
			assert.Zero(t, queryInt(t, db, "select count(*) from note"))
		}
	}
	t.Run("postgres", func(t *testing.T) {
		inner, err := pq.NewConnector(servers.NewPostgres(t).DSN())
		require.NoError(t, err)
		forEachKnownAndCustomWrapper(
			t, func(t *testing.T, w wrapper) { w.runOnBaselineAndPool(t, inner, testRollback) },
		)
	})
	t.Run("mysql", func(t *testing.T) {
		inner, err := mysql.MySQLDriver{}.OpenConnector(servers.NewMariaDB(t).DSN())
		require.NoError(t, err)
		forEachKnownAndCustomWrapper(
			t, func(t *testing.T, w wrapper) { w.runOnBaselineAndPool(t, inner, testRollback) },
		)
	})
}
