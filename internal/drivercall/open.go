package drivercall

import (
	"context"
	"database/sql"
	"database/sql/driver"
)

// OpenConnector returns a connector for a driver registered with database/sql.
func OpenConnector(driverName, dsn string) (driver.Connector, error) {
	// database/sql exposes a registered driver only through a DB. Open does not dial.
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

// dsnConnector adapts a driver that does not implement driver.DriverContext.
type dsnConnector struct {
	driver driver.Driver
	dsn    string
}

func (c dsnConnector) Connect(context.Context) (driver.Conn, error) { return c.driver.Open(c.dsn) }
func (c dsnConnector) Driver() driver.Driver                        { return c.driver }
