package ecosystem

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/pool/pool"
	"github.com/pool/pool/integration/internal/servers"
)

// sleepAndGetSessionQueries has, for each driver, a query that sleeps for its argument in
// seconds and returns the session ID.
var sleepAndGetSessionQueries = map[string]string{
	"pgx":   "select pg_backend_pid() from pg_sleep($1)",
	"mysql": "select connection_id() + sleep(?)",
}

func TestBurstsUnderWrapperReusePooledConnections(t *testing.T) {
	const burstsPerPath, burstSize = 2, 30
	forEachServer(t, func(t *testing.T, d database) {
		dsn := d.newDSN(t)
		forEachWrapper(t, func(t *testing.T, w wrapper) {
			forEachSetters(t, func(t *testing.T, s setters) {
				db, connector := w.openPool(t, d.driver, dsn, pool.WithMaxSize(maxSize))
				s.apply(db)
				sessions := map[string]bool{}
				for _, r := range buildQueryPaths(t, db, sleepAndGetSessionQueries[d.driver], 0.001) {
					if r.usesConn() && closedConnsCanFillThePool(w, s) {
						continue // TestClosedConnStaysActiveIfWrapperHidesIsValid has this case.
					}
					for range burstsPerPath {
						for _, session := range runBurst(t, r, burstSize) {
							sessions[session] = true
						}
					}
				}
				assert.LessOrEqual(t, len(sessions), maxSize)
				assert.LessOrEqual(t, connector.Stats().Dials, int64(maxSize))
			})
		})
	})
}

func closedConnsCanFillThePool(w wrapper, s setters) bool {
	return w.hidesIsValid && s.maxIdle >= maxSize && (s.maxOpen == 0 || s.maxOpen > maxSize)
}

// runBurst executes n concurrent reads.
func runBurst(t *testing.T, r queryPath, n int) []string {
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	defer cancel()
	results := make([]string, n)
	var readers errgroup.Group
	for i := range results {
		readers.Go(func() (err error) {
			results[i], err = r.read(ctx)
			return err
		})
	}
	require.NoError(t, readers.Wait(), r.name)
	return results
}

// sql.DB makes no call on a handle when a sql.Conn is closed, except IsValid.
func TestClosedConnStaysActiveIfWrapperHidesIsValid(t *testing.T) {
	dsn := servers.NewPostgres(t).DSN()
	forEachWrapper(t, func(t *testing.T, w wrapper) {
		db, connector := w.openPool(t, "pgx", dsn, pool.WithMaxSize(1), pool.WithMaxWait(0))
		pingAndCloseConn := func() {
			conn, err := db.Conn(t.Context())
			require.NoError(t, err)
			require.NoError(t, conn.PingContext(t.Context()))
			require.NoError(t, conn.Close())
		}
		pingAndCloseConn()
		if !w.hidesIsValid {
			assert.Zero(t, connector.Stats().Active)
			return
		}

		_, err := connector.Connect(t.Context())
		require.ErrorIs(t, err, pool.ErrLimitReached)
		assert.ErrorContains(t, err, "SetMaxIdleConns(0)")

		require.NoError(t, db.Ping())
		waitForReturns(t, connector)

		db.SetMaxIdleConns(0)
		pingAndCloseConn()
		assert.Zero(t, connector.Stats().Active, "with no idle handles")
		assert.EqualValues(t, 1, connector.Stats().Dials)
	})
}

func TestConnKeepsItsSessionUnderWrapper(t *testing.T) {
	forEachServer(t, func(t *testing.T, d database) {
		dsn, query := d.newDSN(t), sleepAndGetSessionQueries[d.driver]
		forEachWrapper(t, func(t *testing.T, w wrapper) {
			db, connector := w.openPool(t, d.driver, dsn)
			conn, err := db.Conn(t.Context())
			require.NoError(t, err)
			defer conn.Close()
			heldSession, err := joinRows(conn.QueryContext(t.Context(), query, 0))
			require.NoError(t, err)

			for _, r := range buildQueryPaths(t, db, query, 0) {
				assert.NotEqual(t, heldSession, r.mustRead(t.Context(), t), r.name)
			}
			connector.Refresh()
			later, err := joinRows(conn.QueryContext(t.Context(), query, 0))
			require.NoError(t, err)
			assert.Equal(t, heldSession, later)
		})
	})
}

func TestRefreshRetiresSessionsUnderWrapper(t *testing.T) {
	dsn := servers.NewPostgres(t).DSN()
	forEachWrapper(t, func(t *testing.T, w wrapper) {
		forEachSetters(t, func(t *testing.T, s setters) {
			db, connector := w.openPool(t, "pgx", dsn)
			s.apply(db)
			for _, r := range buildQueryPaths(t, db, sleepAndGetSessionQueries["pgx"], 0) {
				before := r.mustRead(t.Context(), t)
				require.Equal(t, before, r.mustRead(t.Context(), t), r.name)
				connector.Refresh()
				signalConnClosed(t, db, w, r)
				assert.NotEqual(t, before, r.mustRead(t.Context(), t), r.name)
			}
		})
	})
}

func TestMaxLifetimeRetiresSessionsUnderWrapper(t *testing.T) {
	const lifetime = 20 * time.Millisecond
	dsn := servers.NewPostgres(t).DSN()
	forEachWrapper(t, func(t *testing.T, w wrapper) {
		forEachSetters(t, func(t *testing.T, s setters) {
			db, _ := w.openPool(t, "pgx", dsn, pool.WithMaxLifetime(lifetime))
			s.apply(db)
			for _, r := range buildQueryPaths(t, db, sleepAndGetSessionQueries["pgx"], 0) {
				first, start := r.mustRead(t.Context(), t), time.Now()
				for r.mustRead(t.Context(), t) == first {
					require.Less(t, time.Since(start), testTimeout, "%s still has its first session", r.name)
					time.Sleep(lifetime / 4)
					signalConnClosed(t, db, w, r)
				}
			}
		})
	})
}

// signalConnClosed makes a call on the sql.DB. Without ResetSession the pool cannot
// distinguish consecutive sql.Conns, and keeps the session borrowed until such a call.
func signalConnClosed(t *testing.T, db *sql.DB, w wrapper, r queryPath) {
	if w.hidesResetSession && r.usesConn() {
		_, err := db.Exec("select 1")
		require.NoError(t, err)
	}
}
