package scenario_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/audit"
	"github.com/pool/pool/internal/inspect"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

// This runs in real time, so that timers race with callers.
func TestConcurrentLoadKeepsTenantsIsolatedAndLeaksNothing(t *testing.T) {
	type testCase struct {
		size, maxOpen, maxIdle int
		usesTwoDBs             bool
		wrap                   func(driver.Connector) driver.Connector
		usesSessionKey         bool
	}
	cases := map[string]testCase{
		"no settings":    {size: 4, maxIdle: 2},
		"max open below": {size: 4, maxOpen: 2, maxIdle: 2},
		"max open equal": {size: 4, maxOpen: 4, maxIdle: 100},
		"max open above": {size: 4, maxOpen: 8, maxIdle: 100},
		"max idle 0":     {size: 4, maxOpen: 4},
		"max idle 100":   {size: 4, maxIdle: 100},
		"one connection": {size: 1, maxOpen: 3, maxIdle: 100},
		"two DBs":        {size: 4, maxOpen: 3, maxIdle: 100, usesTwoDBs: true},
		"session keys":   {size: 4, maxIdle: 2, usesSessionKey: true},
	}
	for name, config := range wrappers {
		for i, limits := range leftoverLimits {
			cases[fmt.Sprint(name, " ", limits)] = testCase{
				size: 4, maxOpen: limits.open, maxIdle: limits.idle, wrap: config.Wrap, usesSessionKey: i%2 == 0,
			}
		}
	}
	for name, s := range cases {
		t.Run(name, func(t *testing.T) {
			defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
			server := fake.New(fake.NoValidator)
			var tenants sync.Map // maps each connection ID to its current tenant
			server.SetFault(fake.Query, func(call fake.Call) error {
				runtime.Gosched()
				if tenant, _ := tenants.Load(call.Conn); tenant != call.Ctx.Value(tenantKey{}) {
					t.Errorf("caller %v ran as %v", call.Ctx.Value(tenantKey{}), tenant)
				}
				return map[int]error{
					0: driver.ErrBadConn, 1: errConstraint, 2: errStale, 3: errUnclassified,
				}[rand.IntN(60)]
			})
			server.SetFault(fake.Reset, func(call fake.Call) error {
				if !s.usesSessionKey {
					tenants.Delete(call.Conn)
				}
				return nil
			})
			server.SetFault(fake.Exec, func(call fake.Call) error {
				tenants.Store(call.Conn, int(call.Args[0].Value.(int64)))
				return nil
			})
			hooks := newTenantHooks()
			if s.usesSessionKey {
				hooks = newKeyedTenantOptions()
			} else if s.wrap != nil {
				hooks = newKeyedTenantHooks()
			}
			c := pool.NewConnector(server,
				append(hooks, discardLogs, pool.WithMaxSize(s.size), pool.WithMaxLifetime(20*ms),
					pool.WithIdleTimeout(ms), pool.WithKeepalive(ms), pool.WithLeakThreshold(ms),
					pool.WithCheckTimeout(time.Minute))...)
			var connector driver.Connector = c
			if s.wrap != nil {
				connector = s.wrap(c)
			}
			dbs := []*sql.DB{sql.OpenDB(connector)}
			if s.usesTwoDBs {
				dbs = append(dbs, sql.OpenDB(connector))
			}

			var wg sync.WaitGroup
			for _, db := range dbs {
				db.SetMaxOpenConns(s.maxOpen)
				db.SetMaxIdleConns(s.maxIdle)
				stmt, err := db.PrepareContext(context.WithValue(t.Context(), tenantKey{}, -1), "select ?")
				require.NoError(t, err)
				for tenant := range 12 {
					wg.Go(func() {
						rng := rand.New(rand.NewPCG(uint64(tenant), 1))
						for range 100 {
							runRandomQuery(t, rng, db, stmt, tenant, s.wrap == nil || s.maxIdle == 0 || 0 < s.maxOpen &&
								s.maxOpen <= s.size)
							if rng.IntN(100) == 0 {
								c.Refresh()
							}
							c.Holders()
							assert.NoError(t, audit.CheckInvariants(c, s.size))
						}
					})
				}
			}
			wg.Wait()
			if s.wrap != nil {
				dbs[0].SetMaxIdleConns(0) // It may have kept the handle of a sql.Conn.
			}
			require.Eventually(t, func() bool {
				return c.Stats().Active == 0
			}, 10*time.Second, ms, "a connection was never returned")
			for _, db := range dbs {
				assert.NoError(t, db.Close())
			}
			require.NoError(t, c.Shutdown(t.Context()))
			state := server.GetState()
			assert.Equal(t, fake.State{PeakSockets: min(state.PeakSockets, s.size)}, state)
		})
	}
}

// This runs in real time too. Every operation of the Connector runs beside the callers, and Close comes last.
func TestConcurrentOperationsOnAdaptiveStatefulPoolFailNoCallAndLeakNothing(t *testing.T) {
	const maxSize, callerCount = minAdaptiveSize + 4, 24
	for name, opts := range map[string][]pool.Option{
		"hooks":        append(newTenantHooks(), withDriver("postgres")),
		"session keys": append(newKeyedTenantOptions(), withDriver("postgres"), pool.WithKeepalive(ms)),
		"check query": append(newTenantHooks(), withDriver("pgx"), pool.WithCheckQuery(checkQuery),
			pool.WithKeepalive(ms)),
	} {
		t.Run(name, func(t *testing.T) {
			defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
			server := fake.New(fake.Full)
			var tenants sync.Map // maps each connection ID to its current tenant
			server.SetFault(fake.Query, func(call fake.Call) error {
				time.Sleep(100 * time.Microsecond)
				if tenant, _ := tenants.Load(call.Conn); len(call.Args) > 0 && tenant != call.Ctx.Value(tenantKey{}) {
					t.Errorf("caller %v ran as %v", call.Ctx.Value(tenantKey{}), tenant)
				}
				return nil
			})
			server.SetFault(fake.Exec, func(call fake.Call) error {
				if len(call.Args) > 0 {
					tenants.Store(call.Conn, int(call.Args[0].Value.(int64)))
				}
				return nil
			})
			server.SetFault(fake.Ping, delayBy(100*time.Microsecond))
			c := pool.NewConnector(server, append(opts, discardLogs, pool.WithMaxSize(maxSize), pool.WithAdaptiveSize(),
				pool.WithCheckAfter(50*time.Microsecond), pool.WithLeakThreshold(ms))...)
			db := sql.OpenDB(c)
			stmt, err := db.PrepareContext(withTenant(t.Context(), -1), "select ?")
			require.NoError(t, err)

			operations := []func(*rand.Rand) error{
				func(*rand.Rand) error { return c.CheckHealth(t.Context()) },
				func(*rand.Rand) error { return c.RotateConnector(t.Context(), server) },
				func(*rand.Rand) error { c.Refresh(); return nil },
				func(rng *rand.Rand) error { return c.SetMaxSize(maxSize - rng.IntN(7)) },
				func(*rand.Rand) error { return getError(json.Marshal([]any{c.Stats(), c.DBStats(), c.Holders()})) },
				func(*rand.Rand) error { inspect.Describe(c); return nil },
				func(*rand.Rand) error { return audit.CheckInvariants(c, maxSize) },
			}
			var callers, operators sync.WaitGroup
			for index, operation := range operations {
				operators.Go(func() {
					rng := rand.New(rand.NewPCG(uint64(index), 2))
					for ; c.WaitReady(t.Context()) == nil; time.Sleep(time.Duration(rng.IntN(10)) * ms) {
						if err := operation(rng); !errors.Is(err, pool.ErrClosed) {
							assert.NoError(t, err)
						}
					}
				})
			}
			for tenant := range callerCount {
				callers.Go(func() {
					rng := rand.New(rand.NewPCG(uint64(tenant), 1))
					for range 100 {
						if runRandomQuery(t, rng, db, stmt, tenant, true); rng.IntN(4) == 0 {
							assert.NoError(t, getError(db.ExecContext(withTenant(t.Context(), tenant), "set a = 1")))
						}
						// Callers end at different times.
						time.Sleep(time.Duration(rng.IntN(tenant+1)) * 100 * time.Microsecond)
					}
				})
			}
			callers.Wait()
			require.NoError(t, errors.Join(db.Close(), c.Shutdown(t.Context())))
			operators.Wait()
			require.Eventually(t, func() bool {
				return c.Stats().Abandoned == 0
			}, 10*time.Second, ms, "a trial connection never ended")
			state := server.GetState()
			assert.Equal(t, fake.State{PeakSockets: state.PeakSockets}, state)
		})
	}
}

var errUnclassified = errors.New("unclassified error")

// runRandomQuery runs one query through a sql.DB, Stmt, Tx or Conn. allowsSQLConn must be
// false where closed sql.Conns in sql.DB's idle list could pin every connection.
func runRandomQuery(t *testing.T, rng *rand.Rand, db *sql.DB, stmt *sql.Stmt, tenant int, allowsSQLConn bool) {
	timeout, hasShortTimeout := time.Minute, rng.IntN(5) == 0
	if hasShortTimeout {
		timeout = time.Duration(rng.IntN(300)) * time.Microsecond
	}
	ctx, cancel := context.WithTimeout(context.WithValue(t.Context(), tenantKey{}, tenant), timeout)
	defer cancel()
	if tenant%4 == 0 {
		ctx = pool.Background(ctx)
	}
	methodCount := 3
	if allowsSQLConn && tenant%4 != 0 {
		methodCount++
	}

	var echo string
	scan := func(row *sql.Row) error { return row.Scan(new(int), &echo) }
	var err error
	switch rng.IntN(methodCount) {
	case 0:
		err = scan(db.QueryRowContext(ctx, "select ?", tenant))
	case 1:
		err = scan(stmt.QueryRowContext(ctx, tenant))
	case 2:
		var tx *sql.Tx
		if tx, err = db.BeginTx(ctx, nil); err == nil {
			err = errors.Join(scan(tx.StmtContext(ctx, stmt).QueryRowContext(ctx, tenant)), tx.Commit())
		}
	case 3:
		var conn *sql.Conn
		if conn, err = db.Conn(ctx); err == nil {
			err = scan(conn.QueryRowContext(ctx, "select ?", tenant))
			_ = conn.Close()
		}
	}
	_, isServerError := errors.AsType[fake.SQLError](err)
	switch {
	case err == nil:
		assert.Contains(t, echo, fmt.Sprintf("int64 %d]", tenant))
	case !hasShortTimeout && !isServerError && !errors.Is(err, errUnclassified) && !errors.Is(err, driver.ErrBadConn):
		t.Errorf("a caller with a long timeout failed: %v", err)
	}
}
