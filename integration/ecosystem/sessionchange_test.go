package ecosystem

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/integration/internal/servers"
)

// change is a modification of session state that a borrower makes outside the hooks.
type change func(context.Context, *sql.DB) error

// listChanges returns changes that each switch a session to the tenant bob.
func (tc tenancy) listChanges(t *testing.T) map[string]change {
	if tc.driver == "mysql" {
		const use = "use tenant_bob"
		return map[string]change{
			"USE":                      newExecChange(use),
			"USE in a transaction":     newTxChange(use),
			"USE on a Conn":            newConnChange(use),
			"USE in a version comment": newExecChange("/*!50000 " + use + " */"),
		}
	}
	set := fmt.Sprintf("set %s = %s", tc.setting, tc.bobsValue)
	const setConfig = "select set_config($1, $2, false)"
	tc.newExecFunc(
		t,
	)(
		fmt.Sprintf("create or replace procedure public.become_bob() language plpgsql as 'begin %s; end'", set),
	)
	return map[string]change{
		"SET":                  newExecChange(set),
		"SET after a comment":  newExecChange("-- select\n" + set),
		"SET after a query":    newExecChange("select 1; " + set),
		"SET in a transaction": newTxChange(set),
		"SET on a Conn":        newConnChange(set),
		"set_config":           newExecChange(setConfig, tc.setting, tc.bobsValue),
		"set_config in a Stmt": newStmtChange(setConfig, tc.setting, tc.bobsValue),
		"DO":                   newExecChange("do 'begin " + set + "; end'"),
		"CALL":                 newExecChange("call public.become_bob()"),
	}
}

func TestSessionChangeByBorrowerInvalidatesKey(t *testing.T) {
	forEachTenancy(t, func(t *testing.T, tc tenancy) {
		changes, ann := tc.listChanges(t), withTenant(t.Context(), "ann")
		t.Run("each change works on database/sql", func(t *testing.T) {
			for name, change := range changes {
				db, err := sql.Open(tc.driver, tc.dsn)
				require.NoError(t, err)
				assert.NoError(t, change(ann, db), name)
				tc.assertReadsTenant(ann, t, db, "bob", name)
				require.NoError(t, db.Close())
			}
		})
		forEachWrapper(t, func(t *testing.T, w wrapper) {
			db, _ := w.openPool(t, tc.driver, tc.dsn, tc.withKeyOptions(pool.WithMaxSize(1))...)
			all := buildQueryPaths(t, db, tc.getSecretsQuery(), "")
			for name, change := range changes {
				for _, r := range all {
					require.NoError(t, change(ann, db), name)
					signalConnClosed(t, db, w, r)
					assert.Equal(t, formatSecret("ann"), r.mustRead(ann, t), "%s after %s", r.name, name)
				}
			}
		})
	})
}

func TestDriverConnInvalidatesKey(t *testing.T) {
	forEachTenancy(t, func(t *testing.T, tc tenancy) {
		db, _ := openPool(t, tc.driver, tc.dsn, tc.withKeyOptions(pool.WithMaxSize(1))...)
		ann, becomeBob := withTenant(t.Context(), "ann"), fmt.Sprintf("set %s = %s", tc.setting, tc.bobsValue)
		if tc.driver == "mysql" {
			becomeBob = "use tenant_bob"
		}
		conn, err := db.Conn(ann)
		require.NoError(t, err)
		require.NoError(t, conn.Raw(func(raw any) error {
			driverConn, err := pool.DriverConn(raw)
			if err == nil {
				_, err = driverConn.(driver.ExecerContext).ExecContext(ann, becomeBob, nil)
			}
			return err
		}))
		tc.assertReadsTenant(ann, t, conn, "bob", "on the Conn")
		require.NoError(t, conn.Close())
		tc.assertReadsTenant(ann, t, db, "ann", "after it")
	})
}

func TestFailedSecondHookInvalidatesKey(t *testing.T) {
	refused := errors.New("bob is suspended")
	refuseBob := func(ctx context.Context, _ pool.Session) error {
		if getTenant(ctx) == "bob" {
			return refused
		}
		return nil
	}
	tc := newRowLevelSecurityTenancy(t, servers.NewPostgres(t))
	forEachWrapper(t, func(t *testing.T, w wrapper) {
		db, _ := w.openPool(
			t, tc.driver, tc.dsn,
			append(tc.withKeyOptions(pool.WithMaxSize(1)), pool.WithBorrowHook(refuseBob))...)
		for _, r := range buildQueryPaths(t, db, tc.getSecretsQuery(), "") {
			_, err := r.read(withTenant(t.Context(), "bob"))
			assert.ErrorIs(t, err, refused, r.name)
			signalConnClosed(t, db, w, r)
			assert.Equal(t, formatSecret("ann"), r.mustRead(withTenant(t.Context(), "ann"), t), r.name)
		}
	})
}

// A PostgreSQL rollback also reverts settings, which would restore ann's tenant in bob's session.
func TestRawRollbackDoesNotRestorePreviousTenant(t *testing.T) {
	tc := newRowLevelSecurityTenancy(t, servers.NewPostgres(t))
	ann, bob := withTenant(t.Context(), "ann"), withTenant(t.Context(), "bob")
	for _, driver := range []string{"pgx", "postgres"} {
		t.Run(driver, func(t *testing.T) {
			forEachWrapper(t, func(t *testing.T, w wrapper) {
				db, _ := w.openPool(t, driver, tc.dsn, tc.withKeyOptions(pool.WithMaxSize(1))...)
				require.NoError(t, newExecChange("begin")(ann, db))
				tc.assertReadsTenant(bob, t, db, "bob", "before the rollback")
				require.NoError(t, newExecChange("rollback")(bob, db))
				tc.assertReadsTenant(bob, t, db, "bob", "after it")
			})
		})
	}
}

type queryer interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

func (tc tenancy) assertReadsTenant(ctx context.Context, t *testing.T, q queryer, tenant, description string) {
	t.Helper()
	actual, err := joinRows(q.QueryContext(ctx, tc.getSecretsQuery(), ""))
	assert.NoError(t, err, description)
	assert.Equal(t, formatSecret(tenant), actual, description)
}

func newExecChange(query string, args ...any) change {
	return func(ctx context.Context, db *sql.DB) error {
		_, err := db.ExecContext(ctx, query, args...)
		return err
	}
}

func newStmtChange(query string, args ...any) change {
	return func(ctx context.Context, db *sql.DB) error {
		stmt, err := db.PrepareContext(ctx, query)
		if err != nil {
			return err
		}
		defer stmt.Close()
		// The second run is served from the cache.
		for range 2 {
			if _, err := joinRows(stmt.QueryContext(ctx, args...)); err != nil {
				return err
			}
		}
		return nil
	}
}

func newTxChange(query string) change {
	return func(ctx context.Context, db *sql.DB) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		_, err = tx.Exec(query)
		return errors.Join(err, tx.Commit())
	}
}

func newConnChange(query string) change {
	return func(ctx context.Context, db *sql.DB) error {
		conn, err := db.Conn(ctx)
		if err != nil {
			return err
		}
		_, err = conn.ExecContext(ctx, query)
		return errors.Join(err, conn.Close())
	}
}
