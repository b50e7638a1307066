package faults

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"log/slog"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
)

// client is a sql.DB on the pool, on plain database/sql or on pgxpool.
type client struct {
	*sql.DB
	pool  *pool.Connector // nil for the other implementations, whose results are logged but not asserted
	dials *atomic.Int64   // calls of the driver's Connect
}

// implementation is a driver and the pool that manages its connections.
type implementation struct {
	sqlDriver
	pooling string
	opener  func(d sqlDriver, t *testing.T, dsn string, maxSize int) client
}

var allImplementations = []implementation{
	{pgxDriver, "sql.DB", sqlDriver.openBaseline},
	{pgxDriver, "pgxpool", sqlDriver.openPgxpool},
	newPoolImplementation(pgxDriver), newPoolImplementation(pqDriver), newPoolImplementation(mysqlDriver),
}

func newPoolImplementation(d sqlDriver) implementation {
	return implementation{d, "pool", sqlDriver.openPool}
}

func (c implementation) String() string { return c.pooling + " on " + c.name }

func (c implementation) open(t *testing.T, dsn string, maxSize int) client {
	t.Helper()
	return c.opener(c.sqlDriver, t, dsn, maxSize)
}

func (d sqlDriver) openPool(t *testing.T, dsn string, maxSize int) client {
	t.Helper()
	return openPoolOver(t, d.newConnector(t, dsn), maxSize)
}

func openPoolOver(t *testing.T, inner driver.Connector, maxSize int, opts ...pool.Option) client {
	counted := &countingConnector{Connector: inner}
	opts = append(opts, pool.WithMaxSize(maxSize), pool.WithLogger(slog.New(slog.DiscardHandler)))
	connector := pool.NewConnector(counted, opts...)
	return client{DB: closeOnCleanup(t, sql.OpenDB(connector)), pool: connector, dials: &counted.dials}
}

// openBaseline tunes database/sql to keep every connection that it opens.
func (d sqlDriver) openBaseline(t *testing.T, dsn string, maxSize int) client {
	t.Helper()
	counted := &countingConnector{Connector: d.newConnector(t, dsn)}
	db := closeOnCleanup(t, sql.OpenDB(counted))
	db.SetMaxOpenConns(maxSize)
	db.SetMaxIdleConns(maxSize)
	return client{DB: db, dials: &counted.dials}
}

func (sqlDriver) openPgxpool(t *testing.T, dsn string, maxSize int) client {
	t.Helper()
	config, err := pgxpool.ParseConfig(dsn)
	require.NoError(t, err)
	var dials atomic.Int64
	config.MaxConns = int32(maxSize)
	config.BeforeConnect = func(context.Context, *pgx.ConnConfig) error {
		dials.Add(1)
		return nil
	}
	pgxPool, err := pgxpool.NewWithConfig(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(pgxPool.Close)
	return client{DB: closeOnCleanup(t, stdlib.OpenDBFromPool(pgxPool)), dials: &dials}
}

func closeOnCleanup(t *testing.T, db *sql.DB) *sql.DB {
	t.Cleanup(func() { _ = db.Close() }) // Closing a broken connection may fail.
	return db
}

type countingConnector struct {
	driver.Connector
	dials atomic.Int64
}

func (c *countingConnector) Connect(ctx context.Context) (driver.Conn, error) {
	c.dials.Add(1)
	return c.Connector.Connect(ctx)
}
