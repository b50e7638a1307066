package ecosystem

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/integration/internal/servers"
)

func newPgxConnector(t *testing.T, dsn string, opts ...stdlib.OptionOpenDB) driver.Connector {
	config, err := pgx.ParseConfig(dsn)
	require.NoError(t, err)
	return stdlib.GetConnector(*config, opts...)
}

// database/sql passes the caller's context to AfterConnect. The pool's dials have no caller,
// so it must call ResetSession before a connection's first borrow too.
func TestTenantSetByPgxCallbacksAppliesToFirstQueryOfEachConnection(t *testing.T) {
	tc := newRowLevelSecurityTenancy(t, servers.NewPostgres(t))
	setTenant := func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, "select set_config('app.tenant', $1, false)", getTenant(ctx))
		return err
	}
	inner := newPgxConnector(t, tc.dsn, stdlib.OptionAfterConnect(setTenant), stdlib.OptionResetSession(setTenant))
	// Each open transaction holds its connection, so the first pass dials for every tenant.
	readInOpenTxs := func(t *testing.T, db *sql.DB, tenants ...string) {
		for _, tenant := range tenants {
			tx, err := db.BeginTx(withTenant(t.Context(), tenant), nil)
			require.NoError(t, err)
			defer func() { assert.NoError(t, tx.Commit()) }()
			tc.assertReadsTenant(t.Context(), t, tx, tenant, "in a transaction")
		}
	}
	forEachWrapperThatForwardsResetSession(t, func(t *testing.T, w wrapper) {
		w.runOnBaselineAndPool(t, inner, func(t *testing.T, db *sql.DB) {
			tc.assertReadsTenant(withTenant(t.Context(), "gus"), t, db, "gus", "at the first query")
			readInOpenTxs(t, db, "ann", "bob", "eve")
			readInOpenTxs(t, db, "fay", "", "ann")
		})
	})
}

func TestPgxResetSessionErrorAtFirstBorrowIsReturnedWithoutNewDial(t *testing.T) {
	errSuspended := errors.New("the tenant is suspended")
	connector := pool.NewConnector(newPgxConnector(t, servers.NewPostgres(t).DSN(),
		stdlib.OptionResetSession(func(context.Context, *pgx.Conn) error { return errSuspended })))
	db := sql.OpenDB(connector)
	defer db.Close()

	_, err := db.Exec("select 1")
	assert.ErrorIs(t, err, errSuspended)
	assert.EqualValues(t, 1, connector.Stats().Dials)
}
