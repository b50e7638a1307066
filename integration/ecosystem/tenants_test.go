package ecosystem

import (
	"context"
	"database/sql/driver"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/integration/internal/servers"
)

func TestSequentialTenantsReadOwnRowsUnderWrapper(t *testing.T) {
	const reads = 100
	tc := newRowLevelSecurityTenancy(t, servers.NewPostgres(t))
	for name, opts := range map[string][]pool.Option{
		"borrow and return hooks": tc.withKeyOptions(pool.WithReturnHook(clearTenant)),
		"session key":             tc.withKeyOptions(),
	} {
		t.Run(name, func(t *testing.T) {
			forEachWrapper(t, func(t *testing.T, w wrapper) {
				forEachSetters(t, func(t *testing.T, s setters) {
					db, _ := w.openPool(t, tc.driver, tc.dsn, append(opts, pool.WithMaxSize(3))...)
					s.apply(db)
					all := buildQueryPaths(t, db, tc.getSecretsQuery(), "")
					for i := range reads {
						r, tenant := all[i*len(all)/reads], tenants[i%len(tenants)]
						w.assertPathReadsTenant(t, r, tenant)
					}
				})
			})
		})
	}
}

// sql.DB opens a handle with one caller's context, and that caller may never use it.
func TestUnusedHandleRetainsNoTenant(t *testing.T) {
	tc := newRowLevelSecurityTenancy(t, servers.NewPostgres(t))
	ann := withTenant(t.Context(), "ann")
	forEachWrapper(t, func(t *testing.T, w wrapper) {
		for _, next := range []string{"bob", ""} {
			db, _ := w.openPool(t, tc.driver, tc.dsn, tc.withKeyOptions()...)
			all := buildQueryPaths(t, db, tc.getSecretsQuery(), "")
			for _, r := range all {
				db.SetMaxIdleConns(0)
				db.SetMaxIdleConns(1)
				conn, err := db.Conn(ann)
				require.NoError(t, err)
				require.NoError(t, conn.Close())
				w.assertPathReadsTenant(t, r, next)
			}
		}
	})
}

func (w wrapper) assertPathReadsTenant(t *testing.T, path queryPath, tenant string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(withTenant(t.Context(), tenant), testTimeout)
	defer cancel()
	actual, err := path.read(ctx)
	if !w.mayRefuseEmptyKey(path, tenant, err) {
		require.NoError(t, err, path.name)
		assert.Equal(t, formatSecret(tenant), actual, path.name)
	}
}

// Under a wrapper that hides ResetSession, database/sql fails the next sql.Conn too, and then recovers.
func TestCancelOnConnFailsAtMostNextConn(t *testing.T) {
	dsn := servers.NewPostgres(t).DSN()
	forEachWrapper(t, func(t *testing.T, w wrapper) {
		db, _ := w.openPool(t, "pgx", dsn, pool.WithBorrowHook(bindTenant), pool.WithSessionKey(getTenant))
		fastPath := findQueryPath(t, buildQueryPaths(t, db, "select 1"), "Conn")
		slowPath := findQueryPath(t, buildQueryPaths(t, db, "select 1 from pg_sleep(60)"), "Conn")
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		_, err := slowPath.read(ctx)
		require.Error(t, err)

		if _, err := fastPath.read(t.Context()); err != nil {
			assert.True(t, w.hidesResetSession, err)
		}
		assert.Equal(t, "1", fastPath.mustRead(t.Context(), t))
	})
}

func TestConcurrentTenantsReadOwnRowsWithSessionKey(t *testing.T) {
	forEachTenancy(t, func(t *testing.T, tc tenancy) {
		forEachWrapper(t, func(t *testing.T, w wrapper) {
			db, connector := w.openPool(t, tc.driver, tc.dsn, tc.withKeyOptions(pool.WithMaxSize(4))...)
			readAsManyTenants(t, w, buildQueryPaths(t, db, tc.getSecretsQuery(), ""))
			assert.Positive(t, connector.Stats().SessionKeyHits)
			assert.Positive(t, connector.Stats().SessionKeySwitches)
		})
	})
}

// On MySQL a prepared statement stays bound to the database that it was prepared in.
func TestConcurrentTenantsReadOwnRowsWithAutoPrepare(t *testing.T) {
	forEachTenancy(t, func(t *testing.T, tc tenancy) {
		db, _ := openPool(t, tc.driver, tc.dsn, tc.withKeyOptions(pool.WithMaxSize(4), pool.WithAutoPrepare())...)
		readAsManyTenants(t, noWrapper, buildQueryPaths(t, db, tc.getSecretsQuery(), ""))
	})
}

func TestConcurrentTenantsReadOwnRowsWithOnlyBorrowHook(t *testing.T) {
	forEachTenancy(t, func(t *testing.T, tc tenancy) {
		db, _ := openPool(t, tc.driver, tc.dsn, pool.WithBorrowHook(tc.bind), pool.WithMaxSize(4))
		db.SetMaxOpenConns(8) // Callers then queue in sql.DB too, which opens handles for them in the background.
		readAsManyTenants(t, noWrapper, buildQueryPaths(t, db, tc.getSecretsQuery(), ""))
	})
}

func TestReturnHookClearsTenant(t *testing.T) {
	bindTenantIfAny := func(ctx context.Context, s pool.Session) error {
		if getTenant(ctx) == "" {
			return nil
		}
		return bindTenant(ctx, s)
	}
	tc := newRowLevelSecurityTenancy(t, servers.NewPostgres(t))
	for _, tc.driver = range []string{"pgx", "postgres"} {
		t.Run(tc.driver, func(t *testing.T) {
			forEachSetters(t, func(t *testing.T, s setters) {
				db, _ := openPool(
					t, tc.driver, tc.dsn, pool.WithMaxSize(maxSize),
					pool.WithConnectHook(
						clearTenant,
					),
					pool.WithBorrowHook(bindTenantIfAny), pool.WithReturnHook(clearTenant),
				)
				s.apply(db)
				readAsManyTenants(t, noWrapper, buildQueryPaths(t, db, tc.getSecretsQuery(), ""))
			})
		})
	}
}

func clearTenant(ctx context.Context, s pool.Session) error {
	return s.Exec(ctx, "select set_config('app.tenant', '', false)")
}

// readAsManyTenants runs more callers than connections, and gives a quarter of the calls a short timeout.
func readAsManyTenants(t *testing.T, w wrapper, all []queryPath) {
	const callers, calls = 12, 30
	var cancelled atomic.Int64
	var running sync.WaitGroup
	for caller := range callers {
		running.Go(func() {
			random := rand.New(rand.NewPCG(uint64(caller), 0))
			for range calls {
				// Only four tenants, so that a connection often has the requested key already.
				r, tenant, timeout := all[random.IntN(len(all))], tenants[random.IntN(4)], testTimeout
				if random.IntN(4) == 0 {
					timeout = time.Microsecond << random.IntN(15) // It may end at any stage of the call.
				}
				ctx, cancel := context.WithTimeout(withTenant(t.Context(), tenant), timeout)
				actual, err := r.read(ctx)
				cancel()
				switch {
				case err != nil && timeout != testTimeout:
					cancelled.Add(1)
				case w.hidesResetSession && r.usesConn() && errors.Is(err, driver.ErrBadConn):
					// A sql.Conn inherits a connection that a cancel has closed, with or without the pool.
				case !assert.NoError(t, err, r.name) || !assert.Equal(t, formatSecret(tenant), actual, r.name):
					return
				}
			}
		})
	}
	running.Wait()
	assert.Positive(t, cancelled.Load())
}
