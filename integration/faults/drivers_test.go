package faults

import (
	"database/sql/driver"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/lib/pq"
	"github.com/stretchr/testify/require"
	"github.com/uptrace/bun/driver/pgdriver"

	"github.com/pool/pool/integration/internal/servers"
)

// engine holds what differs between PostgreSQL and MariaDB.
type engine struct {
	getSharedServer func(*testing.T) *servers.Server
	startOwnServer  func(*testing.T) *servers.Server
	placeholder     string
	sleep10ms       string
	// Substrings of the server's error messages.
	loginRefused string
	readOnly     string
}

var (
	postgresEngine = engine{
		getSharedServer: func(t *testing.T) *servers.Server { return shared.Postgres(t).Server },
		startOwnServer:  func(t *testing.T) *servers.Server { return servers.NewPostgres(t).Server },
		placeholder:     "$1",
		sleep10ms:       "SELECT pg_sleep(0.01)",
		loginRefused:    "password authentication failed",
		readOnly:        "read-only transaction",
	}
	mariaDBEngine = engine{
		getSharedServer: func(t *testing.T) *servers.Server { return shared.MariaDB(t).Server },
		startOwnServer:  func(t *testing.T) *servers.Server { return servers.NewMariaDB(t).Server },
		placeholder:     "?",
		sleep10ms:       "SELECT SLEEP(0.01)",
		loginRefused:    "Access denied",
		readOnly:        "--read-only option",
	}
)

type sqlDriver struct {
	engine
	name  string
	parse func(dsn string) (driver.Connector, error)
}

var (
	pgxDriver   = sqlDriver{postgresEngine, "pgx", parsePgx}
	pqDriver    = sqlDriver{postgresEngine, "pq", parsePq}
	bunDriver   = sqlDriver{postgresEngine, "pgdriver", pgdriver.NewDriver().OpenConnector}
	mysqlDriver = sqlDriver{mariaDBEngine, "mysql", parseMySQL}

	postgresDrivers  = []sqlDriver{pgxDriver, pqDriver}
	allDrivers       = []sqlDriver{pgxDriver, pqDriver, mysqlDriver}
	allDriversAndBun = []sqlDriver{pgxDriver, pqDriver, mysqlDriver, bunDriver}
)

func (d sqlDriver) String() string { return d.name }

func (d sqlDriver) newConnector(t *testing.T, dsn string) driver.Connector {
	t.Helper()
	connector, err := d.parse(dsn)
	require.NoError(t, err)
	return connector
}

func parsePgx(dsn string) (driver.Connector, error) {
	config, err := pgx.ParseConfig(dsn)
	if err != nil {
		return nil, err
	}
	return stdlib.GetConnector(*config), nil
}

func parsePq(dsn string) (driver.Connector, error) { return pq.NewConnector(dsn) }

func parseMySQL(dsn string) (driver.Connector, error) {
	config, err := mysql.ParseDSN(dsn)
	if err != nil {
		return nil, err
	}
	config.Logger = &mysql.NopLogger{}
	return mysql.NewConnector(config)
}
