package main

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"os"
	"path/filepath"
	"strings"

	go_ora "github.com/sijms/go-ora/v2"
	"modernc.org/sqlite"
)

// openDatabase returns the driver's connector: Oracle's if cfg has a DSN, and
// otherwise one for a sample database that cleanUp removes.
func openDatabase(ctx context.Context, cfg config) (inner driver.Connector, cleanUp func(), err error) {
	switch {
	case cfg.dsn != "" && cfg.dsnFile != "":
		err = errors.New("-dsn and -dsn-file are mutually exclusive")
	case cfg.dsn != "":
		inner, err = newOracleConnector(cfg.dsn, "-dsn")
	case cfg.dsnFile != "":
		inner, err = loadOracleConnector(cfg.dsnFile)
	default:
		return createSampleDatabase(ctx)
	}
	return inner, func() {}, err
}

func loadOracleConnector(dsnFile string) (driver.Connector, error) {
	content, err := os.ReadFile(dsnFile)
	if err != nil {
		return nil, err
	}
	return newOracleConnector(strings.TrimSpace(string(content)), "the DSN in "+dsnFile)
}

// newOracleConnector's error names source and not dsn, which contains a password.
func newOracleConnector(dsn, source string) (driver.Connector, error) {
	if !strings.HasPrefix(dsn, "oracle://") {
		return nil, errors.New(source + " must start with oracle://")
	}
	return go_ora.NewConnector(dsn), nil
}

func createSampleDatabase(ctx context.Context) (inner driver.Connector, cleanUp func(), err error) {
	directory, err := os.MkdirTemp("", "webservice")
	if err != nil {
		return nil, nil, err
	}
	cleanUp = func() { _ = os.RemoveAll(directory) } // A failure only leaves a temporary file.
	inner = sqliteConnector(filepath.Join(directory, "employees.db"))
	db := sql.OpenDB(inner)
	_, err = db.ExecContext(ctx, `
		create table EMPLOYEE (ID integer primary key, NAME text not null);
		insert into EMPLOYEE values (1, 'Ada'), (2, 'Grace'), (3, 'Edsger')`)
	if err := errors.Join(err, db.Close()); err != nil {
		cleanUp()
		return nil, nil, err
	}
	return inner, cleanUp, nil
}

// sqliteConnector is a database file's path. Older releases of the driver have no connector.
type sqliteConnector string

func (c sqliteConnector) Connect(context.Context) (driver.Conn, error) {
	return c.Driver().Open(string(c))
}

func (sqliteConnector) Driver() driver.Driver { return &sqlite.Driver{} }
