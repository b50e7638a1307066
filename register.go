package pool

import (
	"context"
	"database/sql"
	"database/sql/driver"

	"github.com/pool/pool/internal/caller"
)

// Register makes sql.Open(name, "") share c, for libraries that take a driver name. The DSN is ignored,
// and closing such a DB leaves c open. Like [sql.Register], it panics if name is already registered.
func Register(name string, c *Connector) {
	if c == nil {
		c = NewConnector(nil)
	}
	sql.Register(name, registeredDriver{c})
}

// registeredDriver exposes a pool as a driver.Driver, and as a driver.Connector without Close.
type registeredDriver struct{ connector *Connector }

// Open is called by wrappers around a driver. It has no context to pass on.
func (d registeredDriver) Open(string) (driver.Conn, error) {
	frames := new(caller.Stack).Record(d.connector.pool.getStackDepth())
	return d.connector.connect(nil, frames) //nolint:staticcheck // The nil context is how connect knows that.
}

func (d registeredDriver) OpenConnector(string) (driver.Connector, error) {
	return d, d.connector.configErr
}

func (d registeredDriver) Connect(ctx context.Context) (driver.Conn, error) {
	frames := new(caller.Stack).Record(d.connector.pool.getStackDepth())
	return d.connector.connect(ctx, frames)
}

func (d registeredDriver) Driver() driver.Driver { return d.connector.Driver() }
