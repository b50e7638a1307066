package conformance

import (
	"database/sql"
	"database/sql/driver"
	"sync/atomic"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/jmoiron/sqlx"
	"github.com/mattn/go-sqlite3"
	"modernc.org/sqlite"
)

// dialect is the SQL that differs between servers.
type dialect struct {
	blob, timestamp string
	slow            string // runs for seconds, and takes one argument
	sessionID       string
	isSlow          string // counts the slow statements that a given session is running
	// useOther makes the name "item" resolve to the empty table that createOther creates.
	createOther     []string
	useOther        string
	retype          string // a format that changes the type of column v; its arguments are the table and the type
	setReadOnly     string // makes the session's later transactions read-only
	createProcedure string // creates the procedure "nothing", which takes one argument
}

var (
	postgresSQL = &dialect{
		blob: "bytea", timestamp: "timestamp",
		slow:      "select pg_sleep(30) where 1 = ?",
		sessionID: "select pg_backend_pid()",
		isSlow:    "select count(*) from pg_stat_activity where pid = ? and wait_event = 'PgSleep'",
		createOther: []string{
			"create schema if not exists other", "create table if not exists other.item (like item)",
		},
		useOther:        "set search_path = other",
		retype:          "alter table %s alter column v type %s",
		setReadOnly:     "set default_transaction_read_only = on",
		createProcedure: "create or replace procedure nothing(n integer) language sql as ''",
	}
	mariaSQL = &dialect{
		blob: "blob", timestamp: "datetime(6)",
		slow:      "select sleep(30) from dual where 1 = ?",
		sessionID: "select connection_id()",
		isSlow:    "select count(*) from information_schema.processlist where id = ? and state = 'User sleep'",
		createOther: []string{
			"create database if not exists other", "create table if not exists other.item like item",
		},
		useOther:        "use other",
		retype:          "alter table %s modify v %s",
		setReadOnly:     "set session transaction read only",
		createProcedure: "create procedure if not exists nothing(n integer) begin end",
	}
	sqliteSQL = &dialect{
		blob: "blob", timestamp: "timestamp",
		slow: "with recursive n(i) as (select started(?) union all select i + 1 from n where i < 1e9) " +
			"select count(*) from n",
		useOther: "create temp table item (id integer, name text)",
	}
	duckDBSQL = &dialect{
		blob: "blob", timestamp: "timestamp",
		createOther: []string{
			"create schema if not exists other", "create table if not exists other.item as from item limit 0",
		},
		useOther: "use other",
	}
	firebirdSQL = &dialect{
		blob: "blob", timestamp: "timestamp",
		sessionID: "select current_connection from rdb$database",
	}
	clickHouseSQL = &dialect{}
)

// sqliteStarted is set by the SQL function started. SQLite cannot list running statements, and
// ignores an interrupt that arrives before one has started.
var sqliteStarted atomic.Bool

func init() {
	sqlx.BindDriver("pg", sqlx.DOLLAR)
	started := func(n int64) int64 {
		sqliteStarted.Store(true)
		return n
	}
	sqlite.MustRegisterScalarFunction("started", 1,
		func(_ *sqlite.FunctionContext, args []driver.Value) (driver.Value, error) {
			return started(args[0].(int64)), nil
		})
	sql.Register("mattn", &sqlite3.SQLiteDriver{
		ConnectHook: func(c *sqlite3.SQLiteConn) error { return c.RegisterFunc("started", started, false) },
	})
}
