package ecosystem

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/integration/internal/servers"
	"github.com/pool/pool/internal/testutil/fakewrapper"
)

// isolationCase is one combination of PostgreSQL driver, tenant options and wrapper, on a
// database with row-level security.
type isolationCase struct {
	tenancy
	wrapper
	opts []pool.Option
}

func (c isolationCase) openDB(t *testing.T) *sql.DB {
	db, _ := c.openPool(t, c.driver, c.dsn, c.opts...)
	return db
}

func forEachIsolationCase(t *testing.T, test func(*testing.T, isolationCase)) {
	tc := newRowLevelSecurityTenancy(t, servers.NewPostgres(t))
	for name, opts := range map[string][]pool.Option{
		"session key":      {pool.WithSessionKey(getTenant), pool.WithBorrowHook(bindTenant)},
		"only borrow hook": {pool.WithBorrowHook(bindTenant)},
	} {
		for _, tc.driver = range []string{"pgx", "postgres"} {
			t.Run(name+"/"+tc.driver, func(t *testing.T) {
				if name == "only borrow hook" { // Under a wrapper it needs a session key.
					test(t, isolationCase{tc, noWrapper, opts})
					return
				}
				forEachKnownAndCustomWrapper(t, func(t *testing.T, w wrapper) { test(t, isolationCase{tc, w, opts}) })
			})
		}
	}
}

// reusedContext is one context pointer whose tenant changes between requests, as gin's
// and fasthttp's contexts do.
type reusedContext struct {
	context.Context
	tenant atomic.Value
}

func (c *reusedContext) Value(key any) any {
	if key == (tenantKey{}) {
		return c.tenant.Load()
	}
	return c.Context.Value(key)
}

func TestReusedContextPointerReadsCurrentTenantsRows(t *testing.T) {
	forEachIsolationCase(t, func(t *testing.T, c isolationCase) {
		ctx := &reusedContext{Context: t.Context()}
		for _, path := range buildQueryPaths(t, c.openDB(t), c.getSecretsQuery(), "") {
			for _, tenant := range []string{"ann", "bob", "", "ann"} {
				ctx.tenant.Store(tenant)
				actual, err := path.read(ctx)
				if c.mayRefuseEmptyKey(path, tenant, err) {
					continue
				}
				require.NoError(t, err, path.name)
				assert.Equal(t, formatSecret(tenant), actual, path.name)
			}
		}
	})
}

func TestFirstQueriesOnNewDBReadOwnTenantsRows(t *testing.T) {
	forEachIsolationCase(t, func(t *testing.T, c isolationCase) {
		db := c.openDB(t)
		for _, tenant := range []string{"ann", "bob", "", "eve"} {
			c.assertReadsTenant(withTenant(t.Context(), tenant), t, db, tenant, "db.Query")
		}
	})
}

// If bob's hook ran inside ann's transaction, his ROLLBACK would restore her tenant.
func TestRollbackOnConnDoesNotRestoreTenantOfOpenRawTx(t *testing.T) {
	forEachIsolationCase(t, func(t *testing.T, c isolationCase) {
		c.opts = append(slices.Clip(c.opts), pool.WithMaxSize(1))
		db, bob := c.openDB(t), withTenant(t.Context(), "bob")
		for _, begin := range []string{"begin", "BEGIN NOT DEFERRABLE", "BEGIN -- rollback on error"} {
			_, err := db.ExecContext(withTenant(t.Context(), "ann"), begin)
			require.NoError(t, err)
			c.assertReadsTenant(bob, t, db, "bob", "before the rollback")

			conn, err := db.Conn(bob)
			require.NoError(t, err)
			_, err = conn.ExecContext(bob, "rollback")
			require.NoError(t, err)
			c.assertReadsTenant(bob, t, conn, "bob", "after the rollback of "+begin)
			require.NoError(t, conn.Close())
		}
	})
}

func TestConnWithoutTenantDoesNotInheritTenantOfEarlierPing(t *testing.T) {
	forEachIsolationCase(t, func(t *testing.T, c isolationCase) {
		db := c.openDB(t)
		require.NoError(t, db.PingContext(withTenant(t.Context(), "ann")))
		conn, err := db.Conn(context.Background())
		require.NoError(t, err)
		defer conn.Close()
		actual, err := joinRows(conn.QueryContext(context.Background(), c.getSecretsQuery(), ""))
		if !c.mayRefuseEmptyKey(queryPath{name: "Conn"}, "", err) {
			require.NoError(t, err)
			assert.Equal(t, formatSecret(""), actual)
		}
	})
}

// sql.DB opens the handle for a queued caller on its own goroutine, without that caller's context.
func TestConnQueuedBySetMaxOpenConnsKeepsTenantOrReturnsError(t *testing.T) {
	forEachIsolationCase(t, func(t *testing.T, c isolationCase) {
		if c.hidesResetSession {
			t.Skip("under this wrapper each call uses only its own context")
		}
		db := c.openDB(t)
		db.SetMaxOpenConns(1)
		blockingTx, err := db.BeginTx(withTenant(t.Context(), "ann"), nil)
		require.NoError(t, err)
		go func() {
			assert.Eventually(t, func() bool { return db.Stats().WaitCount > 0 }, testTimeout, pollInterval)
			assert.NoError(t, blockingTx.Commit())
		}()

		conn, err := db.Conn(withTenant(t.Context(), "bob"))
		require.NoError(t, err)
		defer conn.Close()
		actual, err := joinRows(conn.QueryContext(context.Background(), c.getSecretsQuery(), ""))
		if err != nil {
			assert.ErrorContains(t, err, "pass the caller's context")
			return
		}
		expectedTenant := "bob"
		if c.connectsOnGoroutine { // The pool cannot distinguish sql.DB's opener from a caller without a tenant.
			expectedTenant = ""
		}
		assert.Equal(t, formatSecret(expectedTenant), actual)
	})
}

func TestConnKeepsTenantAndLockWithoutIdleHandles(t *testing.T) {
	tc := newRowLevelSecurityTenancy(t, servers.NewPostgres(t))
	releaseLocks := func(ctx context.Context, s pool.Session) error {
		return s.Exec(ctx, "select pg_advisory_unlock_all()")
	}
	forEachWrapper(t, func(t *testing.T, w wrapper) {
		db, _ := w.openPool(t, tc.driver, tc.dsn, tc.withKeyOptions(pool.WithReturnHook(releaseLocks))...)
		db.SetMaxIdleConns(0)
		ann := withTenant(t.Context(), "ann")
		conn, err := db.Conn(ann)
		require.NoError(t, err)
		defer conn.Close()
		_, err = conn.ExecContext(ann, "select pg_advisory_lock(1)")
		require.NoError(t, err)

		tc.assertReadsTenant(ann, t, conn, "ann", "at the second call")
		assert.Equal(t, 1, queryInt(t, db, countAdvisoryLocks))
		require.NoError(t, conn.Close())
		waitForNoAdvisoryLocks(t, db)
	})
}

func TestWrapperThatOverridesOnlyQueryContextReadsOwnRowsOrNamesTheCause(t *testing.T) {
	tc := newRowLevelSecurityTenancy(t, servers.NewPostgres(t))
	w := newResetHidingWrapper("hides contexts", fakewrapper.Config{HidesContexts: true})
	db, _ := w.openPool(t, tc.driver, tc.dsn, tc.withKeyOptions()...)
	for _, tenant := range []string{"ann", "bob"} {
		tc.assertReadsTenant(withTenant(t.Context(), tenant), t, db, tenant, "db.Query")
		_, err := db.PrepareContext(withTenant(t.Context(), tenant), tc.getSecretsQuery())
		assert.ErrorContains(t, err, "without a context")
	}
}

func TestTenantSetByWrappersOwnQueryAppliesToItsCaller(t *testing.T) {
	tc := newRowLevelSecurityTenancy(t, servers.NewPostgres(t))
	tc.newExecFunc(t)(`create function set_tenant(name text) returns text
		language sql as $$ select set_config('app.tenant', name, false) $$`)
	w := newCustomWrapper("sets the tenant", fakewrapper.Config{
		HidesIsValid: true,
		BeforeStatement: func(ctx context.Context, conn driver.ExecerContext) error {
			args := []driver.NamedValue{{Ordinal: 1, Value: getTenant(ctx)}}
			_, err := conn.ExecContext(ctx, "select set_tenant($1)", args)
			return err
		},
	})
	forEachSetters(t, func(t *testing.T, s setters) {
		db, _ := w.openPool(t, tc.driver, tc.dsn, pool.WithMaxSize(4))
		s.apply(db)
		var callers sync.WaitGroup
		for _, tenant := range tenants[:8] {
			callers.Go(func() {
				for range 50 {
					tc.assertReadsTenant(withTenant(t.Context(), tenant), t, db, tenant, "db.Query")
				}
			})
		}
		callers.Wait()
	})
}

func waitForNoAdvisoryLocks(t *testing.T, db *sql.DB) {
	t.Helper()
	assert.EventuallyWithT(t, func(t *assert.CollectT) {
		var lockCount int
		require.NoError(t, db.QueryRow(countAdvisoryLocks).Scan(&lockCount))
		assert.Zero(t, lockCount)
	}, testTimeout, 10*pollInterval)
}
