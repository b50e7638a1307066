package ecosystem

import (
	"database/sql"
	"database/sql/driver"
	"log/slog"
	"testing"
	"time"

	_ "github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/integration/internal/servers"
)

const testTimeout, pollInterval = 20 * time.Second, time.Millisecond

// database creates empty databases for one driver.
type database struct {
	driver string
	newDSN func(testing.TB) string
}

func forEachServer(t *testing.T, test func(*testing.T, database)) {
	t.Run("PostgreSQL", func(t *testing.T) { test(t, database{"pgx", servers.NewPostgres(t).NewDatabase}) })
	t.Run("MariaDB", func(t *testing.T) { test(t, database{"mysql", servers.NewMariaDB(t).NewDatabase}) })
}

func (d database) openPool(t *testing.T, opts ...pool.Option) (*sql.DB, *pool.Connector) {
	return openPool(t, d.driver, d.newDSN(t), opts...)
}

func openPool(t *testing.T, driver, dsn string, opts ...pool.Option) (*sql.DB, *pool.Connector) {
	return noWrapper.openPool(t, driver, dsn, opts...)
}

// openPool returns a pool, and asserts at the end of the test that every connection has been returned.
func (w wrapper) openPool(t *testing.T, driver, dsn string, opts ...pool.Option) (*sql.DB, *pool.Connector) {
	connector, err := pool.OpenConnector(driver, dsn, append(opts, pool.WithLogger(slog.New(slog.DiscardHandler)))...)
	require.NoError(t, err)
	db := w.openDB(connector)
	t.Cleanup(func() {
		if w.name != noWrapper.name {
			db.SetMaxIdleConns(0) // Until then the pool may not know that a sql.Conn was closed.
		}
		waitForReturns(t, connector)
		assert.NoError(t, db.Close())
		assert.NoError(t, connector.Close()) // Most wrappers do not forward Close.
	})
	return db, connector
}

// waitForReturns polls, because database/sql handles a cancelled context on a separate goroutine.
func waitForReturns(t *testing.T, connector *pool.Connector) {
	assert.EventuallyWithT(
		t, func(t *assert.CollectT) { assert.Empty(t, connector.Holders()) }, testTimeout, pollInterval,
	)
}

func queryInt(t *testing.T, db *sql.DB, query string) (n int) {
	t.Helper()
	require.NoError(t, db.QueryRow(query).Scan(&n))
	return n
}

// runOnBaselineAndPool runs test with the wrapper directly above inner, which verifies the
// expectations against plain database/sql, and then with a pool in between.
func (w wrapper) runOnBaselineAndPool(t *testing.T, inner driver.Connector, test func(*testing.T, *sql.DB)) {
	t.Run("baseline", func(t *testing.T) {
		db := w.openDB(inner)
		defer db.Close()
		test(t, db)
	})
	t.Run("pool", func(t *testing.T) {
		connector := pool.NewConnector(inner, pool.WithLogger(slog.New(slog.DiscardHandler)))
		defer connector.Close()
		db := w.openDB(connector)
		defer db.Close()
		test(t, db)
	})
}
