package dialect

import "strings"

// embedded has no classifiers: there is no network connection to lose, and its
// error messages can quote query arguments.
var embedded = &Server{Deployment: Embedded}

var duckDB = &Server{Deployment: Embedded, ReplansStatements: true, DetectsSchemaChanges: true}

var embeddedDrivers = []*Dialect{
	{
		embedded,
		DriverQuirks{LeavesRowsUnread: true, AutoPrepare: AlwaysBenefits},
		[]string{"sqlite", "sqlite3"}, []string{"modernc.org/sqlite/", "/mattn/go-sqlite3/"},
	},
	{embedded, DriverQuirks{LeavesRowsUnread: true}, nil, []string{"/ncruces/go-sqlite3/"}},
	{duckDB, DriverQuirks{PrepareRunsScript: true}, []string{"duckdb"}, []string{"/go-duckdb/", "/duckdb-go/"}},
	{
		embedded,
		DriverQuirks{CountsPrepares: true, CommitRecovery: NoRecovery},
		[]string{"sqlmock"}, []string{"/go-sqlmock/"},
	},
}

// AlreadyRolledBack reports whether a rollback failed with err only because SQLite
// had already rolled back, as it does after an interrupt. The connection is reusable.
func AlreadyRolledBack(err error) bool {
	return strings.Contains(err.Error(), "no transaction is active")
}
