package main

import (
	"context"
	"database/sql/driver"
)

// wrapper hides IsValid as most tracing libraries do, and adds no work of its own.
type wrapper struct{ driver.Connector }

// commonConn is the interfaces that every measured driver and pool implements, without driver.Validator.
type commonConn interface {
	driver.Conn
	driver.ExecerContext
	driver.QueryerContext
	driver.SessionResetter
}

func (w wrapper) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := w.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return struct{ commonConn }{conn.(commonConn)}, nil
}
