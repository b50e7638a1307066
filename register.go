package pool

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"

	"github.com/pool/pool/internal/redact"
)

// OpenConnector returns a pool for a driver registered with database/sql. It
// fails on an unknown driver, a bad option, or a DSN that the driver rejects.
// go-ora, pgx and the SQLite drivers read the DSN only when they dial, and then
// [Connector.WaitReady] reports a malformed one.
func OpenConnector(driverName, dsn string, opts ...Option) (*Connector, error) {
	inner, err := openInner(driverName, dsn)
	if err != nil {
		return nil, fmt.Errorf("pool: %w", redact.Error(err))
	}
	c := NewConnector(inner, opts...)
	if c.invalid != nil {
		return nil, errors.Join(c.invalid, c.Close())
	}
	return c, nil
}

func openInner(driverName, dsn string) (driver.Connector, error) {
	// Only a DB reveals a registered driver. Opening one dials nothing.
	db, err := sql.Open(driverName, dsn)
	if err != nil {
		return nil, err
	}
	drv := db.Driver()
	if err := db.Close(); err != nil {
		return nil, err
	}
	if drv, ok := drv.(driver.DriverContext); ok {
		return drv.OpenConnector(dsn)
	}
	return dsnConnector{drv, dsn}, nil
}

// dsnConnector is the connector for a driver that has none.
type dsnConnector struct {
	driver driver.Driver
	dsn    string
}

func (c dsnConnector) Connect(context.Context) (driver.Conn, error) { return c.driver.Open(c.dsn) }
func (c dsnConnector) Driver() driver.Driver                        { return c.driver }

// Register makes sql.Open(name, "") share c, for libraries that take a driver
// name. The DSN is ignored, and closing such a DB leaves c open. Like
// [sql.Register], it panics if the name is taken.
func Register(name string, c *Connector) {
	if c == nil {
		c = NewConnector(nil)
	}
	sql.Register(name, shared{c})
}

// shared is a pool as a driver, and as a connector without Close.
type shared struct{ connector *Connector }

func (s shared) Open(string) (driver.Conn, error) { return s.connector.Connect(context.Background()) }

func (s shared) OpenConnector(string) (driver.Connector, error) { return s, s.connector.invalid }

func (s shared) Connect(ctx context.Context) (driver.Conn, error) {
	frames := new(stack).record(s.connector.pool.stackDepth)
	return s.connector.connect(ctx, callerOf(frames), frames)
}

func (s shared) Driver() driver.Driver { return s.connector.Driver() }
