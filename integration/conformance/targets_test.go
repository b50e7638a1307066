package conformance

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/duckdb/duckdb-go/v2"
	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/lib/pq"
	"github.com/mattn/go-sqlite3"
	"github.com/nakagami/firebirdsql"
	"github.com/uptrace/bun/driver/pgdriver"
	"modernc.org/sqlite"

	"github.com/pool/pool/integration/internal/servers"
)

// Registered driver names. lib/pq is "postgres", and modernc is "sqlite".
var (
	postgresDrivers = []string{"pgx", "postgres"}
	serverDrivers   = []string{"pgx", "postgres", "mysql"}
	sqliteDrivers   = []string{"sqlite", "mattn"}
	mysqlDriver     = []string{"mysql"}
	bunDriver       = []string{"pg"}
	// The pool has no rules for firebirdsql, so it stands for every unknown driver.
	firebirdDriver = []string{"firebirdsql"}
	// limitedDrivers run only those scenarios for which their databases have the SQL.
	limitedDrivers = []string{"duckdb", "firebirdsql"}
)

// shared is used by the tests that change no server-wide setting.
var shared servers.Shared

func TestMain(m *testing.M) { shared.Run(m) }

// target is a driver and a database for it.
type target struct {
	driver, dsn string
	dialect     *dialect
	driverError error           // a value of the type that the driver gives for the server's errors
	server      *servers.Server // nil for an embedded database
}

func forEachTarget(t *testing.T, drivers []string, test func(*testing.T, target)) {
	for _, driver := range drivers {
		t.Run(driver, func(t *testing.T) { test(t, newTarget(t, driver)) })
	}
}

// newTarget makes an empty database.
func newTarget(t *testing.T, driver string) target {
	onPostgres := func(driverError error) target {
		postgres := shared.Postgres(t)
		return target{driver, postgres.NewDatabase(t), postgresSQL, driverError, postgres.Server}
	}
	// With no busy timeout, a lock that was left behind fails the next writer at once.
	inFile := func(parameters string, driverError error) target {
		return target{driver, filepath.Join(t.TempDir(), "test.db") + parameters, sqliteSQL, driverError, nil}
	}
	switch driver {
	case "pgx":
		return onPostgres(&pgconn.PgError{})
	case "postgres":
		return onPostgres(&pq.Error{})
	case "pg":
		return onPostgres(pgdriver.Error{})
	case "mysql":
		return newMySQLTarget(t, shared.MariaDB(t))
	case "sqlite":
		return inFile("?_pragma=synchronous(off)", &sqlite.Error{})
	case "mattn":
		return inFile("?_busy_timeout=0&_sync=off", sqlite3.Error{})
	case "duckdb":
		// Without these, DuckDB may download extensions.
		const offline = "?autoinstall_known_extensions=false&autoload_known_extensions=false"
		return target{driver, filepath.Join(t.TempDir(), "test.db") + offline, duckDBSQL, &duckdb.Error{}, nil}
	case "firebirdsql":
		server := shared.Firebird(t)
		return target{driver, server.NewDatabase(t), firebirdSQL, &firebirdsql.FbError{}, server}
	case "clickhouse":
		server := shared.ClickHouse(t)
		return target{driver, server.NewDatabase(t), clickHouseSQL, &clickhouse.Exception{}, server}
	}
	panic("unknown driver " + driver)
}

func newMySQLTarget(t *testing.T, server *servers.MariaDB) target {
	dsn := server.NewDatabase(t) + "?parseTime=true&multiStatements=true"
	return target{"mysql", dsn, mariaSQL, &mysql.MySQLError{}, server.Server}
}

// withAddr is the same database through a link or proxy.
func (target target) withAddr(addr string) target {
	target.dsn = strings.Replace(target.dsn, target.server.Addr(), addr, 1)
	return target
}

// withParameter adds a parameter to the DSN.
func (target target) withParameter(parameter string) target {
	target.dsn += "&" + parameter
	return target
}
