package differential_test

import (
	"slices"
	"strings"

	"pgregory.net/rapid"
)

// program is the sequence of steps that one goroutine runs.
type program []step

// step is one request: some statements that one tenant runs in one scope.
type step struct {
	Scope      scope
	Tenant     string
	Context    contextKind
	Statements []statement
}

// scope is the object on which a step runs its statements, or an action of the step.
type scope string

const (
	onDB   scope = "DB"
	onConn scope = "Conn"
	// onUnclosedConn leaves its sql.Conn open until the program ends.
	onUnclosedConn scope = "Conn, left open"
	inCommittedTx  scope = "Tx, Commit"
	inRolledBackTx scope = "Tx, Rollback"
	inReadOnlyTx   scope = "read-only Tx, Commit"
	inFailingTx    scope = "Tx, Commit fails"
	// thenPanic runs on the sql.DB, and then passes it a driver.Valuer that panics.
	thenPanic scope = "DB, then a Valuer panics"
	// thenOpenConn runs on the sql.DB, and then opens a sql.Conn that stays open and unused.
	thenOpenConn scope = "DB, then an unrelated Conn opens"
)

// contextKind is how a step creates the contexts of its calls.
type contextKind string

const (
	newContext contextKind = ""
	// deadlineContext gives each call a deadline that it does not reach.
	deadlineContext contextKind = "deadline"
	// reusedContext is one pointer whose tenant changes between steps, as in gin and fasthttp.
	reusedContext contextKind = "reused pointer"
)

type statement struct {
	Before event
	// SQL has at most one ?, which gets a number that is unique in the test.
	SQL         string
	IsQuery     bool // run with QueryContext instead of ExecContext
	IsPrepared  bool
	IsInlined   bool   // the number is a literal instead of an argument
	OmitsTenant bool   // on a sql.Conn or sql.Tx, the context of the call has no tenant
	OtherTenant string // replaces the tenant of the step in the context of the call
}

func (s statement) String() string { return formatFields(s) }

// event is what happens before a statement.
type event string

const (
	noEvent           event = ""
	idle2Seconds      event = "idle 2s"  // exceeds the default of WithCheckAfter
	idle11Minutes     event = "idle 11m" // exceeds the default of WithIdleTimeout
	idle31Minutes     event = "idle 31m" // exceeds the default of WithMaxLifetime
	busy32Minutes     event = "busy 32m" // exceeds the max lifetime, but not the idle timeout
	lateReply         event = "late reply"
	idleThenLateReply event = "idle 2s, late reply" // delays the health check
	pingFirst         event = "ping"
	pingWithNoTenant  event = "ping with no tenant"
	refresh           event = "Refresh"
	// insertBatch runs 20 inserts by the statement's method. If they are prepared and
	// inlined, the statement cache evicts, and the pool closes statements in the background.
	insertBatch event = "20 inserts"
)

var commonEvents = []event{
	idle2Seconds, lateReply, idleThenLateReply, idle11Minutes, idle31Minutes, busy32Minutes, pingFirst, insertBatch,
}

// The programs use lower case, which distinguishes their SQL from that of the pool and the hooks.
const (
	selectSQL         = "select * from items where id = ?"
	insertSQL         = "insert into items values (?)"
	beginSQL          = "begin"
	commitSQL         = "commit"
	rollbackSQL       = "rollback"
	stopAutocommitSQL = "set autocommit = 0"
	pingSQL           = "(ping)" // stands for a call to PingContext
)

// basicSQL has duplicates to raise their probability.
var basicSQL = []string{
	selectSQL, insertSQL, beginSQL, commitSQL, rollbackSQL, insertSQL, beginSQL, insertSQL, commitSQL, selectSQL,
	"begin not deferrable", "begin -- rollback on error", "begin /*action='commit'*/", "commit -- if nothing failed",
}

var (
	postgresStateSQL = []string{
		"set search_path = one", "set search_path = two", "set local search_path = three",
		"set statement_timeout = 5000", "select set_config('app.mode', 'batch', false)", "listen jobs",
		"call set_variable(mode, batch)", "set default_transaction_read_only = on",
		"set default_transaction_read_only = off", "begin read only",
		"set session characteristics as transaction read only",
		"select pg_advisory_lock(1)", "select pg_try_advisory_lock(2)", "select pg_advisory_unlock(1)",
		"create temp table scratch (id int)", "insert into scratch values (?)",
	}
	mysqlStateSQL = []string{
		"use one", "use two", "set @mode = 1", "call set_variable(mode, batch)", "start transaction",
		"start transaction read only", "set session transaction read only", "set session transaction read write",
		"select get_lock('job', 10)", "select release_lock('job')", "create temporary table scratch (id int)",
		"insert into scratch values (?)",
	}
	// stateSQLByDriver holds the statements that create or use session state.
	stateSQLByDriver = map[string][]string{
		"postgres": postgresStateSQL,
		"pgx":      postgresStateSQL,
		"mysql":    mysqlStateSQL,
		"oracle":   {"alter session set current_schema = one", "alter session set current_schema = two"},
		"":         slices.Concat(postgresStateSQL, mysqlStateSQL),
	}
)

func isBeginSQL(query string) bool {
	return strings.HasPrefix(query, "begin") || strings.HasPrefix(query, "start transaction")
}

func isCommitSQL(query string) bool { return strings.HasPrefix(query, commitSQL) }

// programSpace lists the values from which a program is drawn.
type programSpace struct {
	scopes          []scope
	tenants         []string
	sql             *rapid.Generator[string]
	minStatements   int     // in each step
	events          []event // commonEvents if nil
	canOmitTenant   bool
	canChangeTenant bool
}

func (space programSpace) newGenerator() *rapid.Generator[program] {
	if space.events == nil {
		space.events = commonEvents
	}
	statements := rapid.Custom(func(t *rapid.T) statement {
		s := statement{SQL: space.sql.Draw(t, "sql")}
		if rapid.IntRange(0, 3).Draw(t, "has event") == 3 {
			s.Before = rapid.SampledFrom(space.events).Draw(t, "event")
		}
		s.IsQuery = rapid.Bool().Draw(t, "query")
		s.IsPrepared = rapid.Bool().Draw(t, "prepared")
		s.IsInlined = rapid.Bool().Draw(t, "inlined")
		s.OmitsTenant = space.canOmitTenant && rapid.Bool().Draw(t, "omits tenant")
		if space.canChangeTenant && drawRarely(t, "changes tenant") {
			s.OtherTenant = rapid.SampledFrom([]string{"a", "d"}).Draw(t, "other tenant")
		}
		return s
	})
	steps := rapid.Custom(func(t *rapid.T) step {
		return step{
			Scope:      rapid.SampledFrom(space.scopes).Draw(t, "scope"),
			Tenant:     rapid.SampledFrom(space.tenants).Draw(t, "tenant"),
			Context:    rapid.SampledFrom([]contextKind{newContext, deadlineContext, reusedContext}).Draw(t, "context"),
			Statements: rapid.SliceOfN(statements, space.minStatements, 4).Draw(t, "statements"),
		}
	})
	return rapid.Map(rapid.SliceOfN(steps, 1, 10), func(steps []step) program { return steps })
}

func (p program) String() string {
	var text strings.Builder
	for _, step := range p {
		text.WriteString("\n    " + formatFields(step))
	}
	return text.String()
}
