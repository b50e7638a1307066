// Package dialect describes the known drivers: how to detect each, what its errors
// mean, and its rules for statements. There is one file for each database. It
// imports no driver, so it relies on import paths, method sets and error messages.
package dialect

import "slices"

// Dialect describes one driver: the behavior of its server, and its own quirks.
type Dialect struct {
	*Server
	DriverQuirks
	names    []string // sql.Register names and aliases, in lower case
	packages []string // substrings of its import path
}

// Server describes one type of database, independently of the driver.
type Server struct {
	Deployment Deployment
	// LocksAccounts is set if too many refused logins lock the user out.
	LocksAccounts bool
	// MayQueueFirstCall is set if a pooler, such as PgBouncer in session mode, may accept a login
	// and then block its first call until another client has closed its connection.
	MayQueueFirstCall bool
	// ReplansStatements is set if a prepared statement resolves names again after
	// the session's search path changes, so the cache needs no invalidation.
	ReplansStatements bool
	// HasTxLocalSettings is set if SET LOCAL lasts only until the end of the transaction.
	HasTxLocalSettings bool
	// DetectsSchemaChanges is set if the server itself parses a statement again after an ALTER.
	DetectsSchemaChanges bool
	// StatementCache is the default cache capacity per connection, or 0 for the pool's.
	StatementCache int
	// LimitsCursorsPerSession is set if TooManyStatements counts only the session's own.
	LimitsCursorsPerSession bool
	// CachesValueTypes is set if a prepared statement converts an argument to the type of an
	// earlier one, and keeps the type that a @variable had when it was prepared.
	CachesValueTypes bool
	// ParsesAtExecution is set if a statement first reaches the server when it is executed.
	ParsesAtExecution bool
	// StatementsHoldObjects is set if an open statement may hold a database link, or block DDL.
	StatementsHoldObjects bool

	// classifyError classifies an error whose Go type belongs to a driver of this
	// server, and classifyMessage a message in this server's format. Both return
	// Unknown for any other input. They are nil for Default and embedded databases.
	classifyError   func(error) Class
	classifyMessage func(string) Class
}

// Deployment says whether a database runs in this process or on a server.
type Deployment uint8

const (
	// UnknownDeployment is for an unknown driver, so closing a connection may lose data.
	UnknownDeployment Deployment = iota
	// Embedded has no network connection that could fail. Closing a connection may
	// lose data, as with SQLite's :memory:.
	Embedded
	// Networked stores its data on a server, so a connection can be replaced.
	Networked
)

// DriverQuirks lists the behavior of a driver that its interfaces do not reveal.
type DriverQuirks struct {
	// HasAsyncCancel is set if a cancel request can reach the server after its call
	// has returned, and cancel the next call.
	HasAsyncCancel bool
	// ResetPings is set if ResetSession, by default, pings after an idle period.
	ResetPings bool
	// ResetsServerSession is set if ResetSession clears the state that borrow hooks set.
	ResetsServerSession bool
	// ResetRunsUserCode is set if ResetSession calls an application callback.
	ResetRunsUserCode bool
	// ReadsQueryOptionsAtConnect is set if Connect looks up the context keys that
	// carry per-query options, which are not logins.
	ReadsQueryOptionsAtConnect bool
	// CommitRecovery is how to end a transaction whose Commit has failed.
	CommitRecovery CommitRecovery
	// RollbackClosesConn is set if Tx.Rollback closes the socket.
	RollbackClosesConn bool
	// PingMasksErrors is set if Ping returns driver.ErrBadConn even when a live
	// server responded with an error. IsValid then distinguishes the two cases.
	PingMasksErrors bool
	// ResultUsesConn is set if reading a Result may use its connection.
	ResultUsesConn bool

	// PrepareOpensBatch is set if Prepare starts an INSERT, to which Exec adds rows, and which
	// occupies the connection until Commit sends them. Such statements must not be cached.
	PrepareOpensBatch bool
	// PrepareRunsScript is set if Prepare executes all but the last statement of a script.
	PrepareRunsScript bool
	// CachesArgumentTypes is set if a statement keeps the types of its first arguments.
	CachesArgumentTypes bool
	// RetainsLOBs is set if a statement holds the temporary LOBs of its arguments
	// and results on the server until it is closed.
	RetainsLOBs bool
	// LeavesRowsUnread is set if Exec of a statement that returns rows leaves it
	// active, with its locks held.
	LeavesRowsUnread bool
	// SharesStatements is set if the driver executes a prepared statement for every
	// call with the same query, even an ad hoc one.
	SharesStatements bool
	// CountsPrepares is set for a mock, which fails on a Prepare that it does not expect.
	CountsPrepares bool
	// AutoPrepare limits the ad hoc calls to which WithAutoPrepare applies.
	AutoPrepare AutoPrepare
}

// CommitRecovery is a way to end a transaction whose Commit has failed.
type CommitRecovery uint8

const (
	// SendRollback executes a ROLLBACK statement, since a driver.Tx may ignore calls after Commit.
	SendRollback CommitRecovery = iota
	// CallRollback is for a driver whose Tx.Rollback still works after Commit.
	CallRollback
	// NoRecovery is for a database that has already ended the transaction.
	NoRecovery
)

// SelectCommitRecovery also recognizes PostgreSQL by commitErr, in case a wrapper hides the driver.
func (d *Dialect) SelectCommitRecovery(commitErr error) CommitRecovery {
	if d == Default && postgres.classifyError(commitErr) != Unknown {
		return NoRecovery
	}
	return d.CommitRecovery
}

// AutoPrepare says when caching the statement of an ad hoc call saves work.
type AutoPrepare uint8

// The values of AutoPrepare.
const (
	NeverBenefits AutoPrepare = iota
	AlwaysBenefits
	BenefitsAfterSkip // only after driver.ErrSkip, when database/sql would prepare anyway
)

// Default is the dialect of an undetected driver. It assumes the quirks that
// would cause wrong results if the driver had them and the pool ignored them.
var Default = &Dialect{
	Server:              &Server{StatementsHoldObjects: true},
	ResultUsesConn:      true,
	CachesArgumentTypes: true,
	LeavesRowsUnread:    true,
}

var knownDialects = slices.Concat(
	postgresDrivers, mysqlDrivers, oracleDrivers, sqlServerDrivers, clickHouseDrivers, snowflakeDrivers,
	embeddedDrivers,
)

// servers lists Oracle before PostgreSQL, because godror's errors have a SQLState method too.
var servers = []*Server{oracle, postgres, mysql, sqlServer, clickHouse, snowflake}
