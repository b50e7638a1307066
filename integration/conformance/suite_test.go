package conformance

import (
	"database/sql"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
)

const testTimeout, pollInterval = 20 * time.Second, time.Millisecond

// scenario is a program whose transcript must be the same with and without the pool.
type scenario struct {
	name    string
	program func(*run)
	drivers []string // all, if empty
	except  []string // drivers on which the program fails or blocks without the pool too
}

var (
	scenarios = []scenario{
		{name: "types and NULLs", program: testTypesAndNulls},
		{name: "argument types that change", program: testChangingArgumentTypes},
		{name: "unusual arguments", program: testUnusualArguments},
		{name: "pgx's own arguments", program: testPgxArguments, drivers: []string{"pgx"}},
		{name: "column types", program: testColumnTypes},
		{name: "results", program: testResults},
		{name: "errors", program: testDriverErrors},
		{name: "multiple statements", program: testMultipleStatements, except: firebirdDriver},
		{name: "transactions", program: testTransactions},
		{name: "isolation", program: testIsolationLevels, except: limitedDrivers},
		{name: "cancelled before the call", program: testCancelBeforeCall},
		{name: "cancelled statement", program: testCancelledStatement, except: limitedDrivers},
		{name: "cancelled rows", program: testCancelledRows},
		{name: "cancelled transaction", program: testCancelledTransaction},
		{name: "statement with open rows", program: testStatementWithOpenRows},
		{name: "prepared again after DDL", program: testPrepareAfterDDL, except: firebirdDriver},
		{name: "prepared again after USE", program: testPrepareAfterUse, except: firebirdDriver},
		{name: "sql.Conn's statement across DDL and USE", program: testStatementOnConn, except: firebirdDriver},
		{name: "open statement across DDL", program: testOpenStatementAcrossDDL, except: firebirdDriver},
		{name: "open statement after USE", program: testOpenStatementAfterUse, except: firebirdDriver},
		{
			name:    "pgx's ad hoc call while a statement was open",
			program: testAdHocCallWithOpenStatement,
			drivers: []string{"pgx"},
		},
		{name: "table changed by another process", program: testTableChangedByOtherClient, except: firebirdDriver},
		{name: "prepared again after a type change", program: testPrepareAfterTypeChange, drivers: serverDrivers},
		{name: "pgx's ad hoc calls after a type change", program: testAdHocAfterTypeChange, drivers: []string{"pgx"}},
		{name: "pgx's execution mode after a statement", program: testExecModeAfterStatement, drivers: []string{"pgx"}},
		{name: "'now'", program: testNowLiteral, drivers: postgresDrivers},
		{name: "'today', 'tomorrow' and 'yesterday'", program: testDayLiterals, drivers: postgresDrivers},
		{name: "SELECT INTO shadows a table", program: testSelectIntoShadowsTable, drivers: postgresDrivers},
		{name: "user variable that changes type", program: testUserVariableTypeChange, drivers: mysqlDriver},
		{name: "argument types of two statements", program: testArgumentTypesOfTwoStatements, drivers: mysqlDriver},
		{name: "ad hoc integer after a float", program: testAdHocIntegerAfterFloat, drivers: mysqlDriver},
		{name: "many statements after USE", program: testManyStatementsAfterUse, drivers: mysqlDriver},
		{name: "DROP after a statement is closed", program: testDropAfterStatementIsClosed},
		{name: "transaction in separate calls", program: testRawTxInSeparateCalls, except: firebirdDriver},
		{
			name:    "autocommit off in separate calls",
			program: testAutocommitOffInSeparateCalls,
			drivers: mysqlDriver,
		},
		{
			name:    "prepared statements in a raw transaction",
			program: testPreparedStatementsInRawTx,
			except:  firebirdDriver,
		},
		{name: "COMMIT in a block", program: testCommitInBlockAfterFailedScript, drivers: mysqlDriver},
		{name: "savepoints on successive sql.Conns", program: testSavepointsOnSuccessiveConns, drivers: sqliteDrivers},
		{name: "read-only session", program: testReadOnlySession, drivers: serverDrivers},
		{name: "read-only raw transaction", program: testReadOnlyRawTx, drivers: []string{"postgres", "mysql"}},
		{name: "modernc's Limit", program: testModerncLimit, drivers: []string{"sqlite"}},
		{name: "unread RETURNING", program: testUnreadReturning},
		{name: "unread PRAGMA", program: testUnreadPragma, drivers: sqliteDrivers},
		{name: "Raw", program: testRaw},
		{name: "COPY through a statement", program: testCopyThroughStatement, drivers: []string{"postgres"}},
		{name: "COPY through Raw", program: testCopyThroughRaw, drivers: []string{"pgx"}},
	}

	poolModes = map[string][]pool.Option{"default": nil, "auto-prepare": {pool.WithAutoPrepare()}}
)

func TestScenarioTranscriptsMatchBaseline(t *testing.T) {
	forEachTarget(t, slices.Concat(serverDrivers, sqliteDrivers, limitedDrivers), runScenarios)
}

func runScenarios(t *testing.T, target target) {
	if target.dialect != firebirdSQL { // It has no raw transactions, and alters no table that is in use.
		t.Run("differences", target.testKnownDifferences)
	}
	target.compareScenarios(t, scenarios)
}

func (target target) compareScenarios(t *testing.T, scenarios []scenario) {
	for _, s := range scenarios {
		isSelected := len(s.drivers) == 0 || slices.Contains(s.drivers, target.driver)
		if !isSelected || slices.Contains(s.except, target.driver) {
			continue
		}
		t.Run(s.name, func(t *testing.T) {
			expected := target.runProgram(t, target.openBaseline(t), s.program)
			require.NotEmpty(t, expected)
			for mode, opts := range poolModes {
				t.Run(mode, func(t *testing.T) {
					db, connector := target.openPooled(t, opts...)
					assert.Equal(t, expected, target.runProgram(t, db, s.program))
					assert.Empty(t, connector.Holders())
				})
			}
		})
	}
}

func (target target) openBaseline(t *testing.T) *sql.DB {
	db, err := sql.Open(target.driver, target.dsn)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	return db
}

func (target target) openPooled(t *testing.T, opts ...pool.Option) (*sql.DB, *pool.Connector) {
	connector, err := pool.OpenConnector(target.driver, target.dsn, opts...)
	require.NoError(t, err)
	db := sql.OpenDB(connector)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	return db, connector
}

// newRun recreates the item table and returns a run on db.
func (target target) newRun(t *testing.T, db *sql.DB) *run {
	r := &run{T: t, target: target, db: db, other: target.openBaseline(t)}
	r.dropTable("item")
	r.createItems(r.other)
	return r
}

// runProgram returns the transcript of a program, and closes db.
func (target target) runProgram(t *testing.T, db *sql.DB, program func(*run)) []string {
	r := target.newRun(t, db)
	program(r)
	require.NoError(t, db.Close())
	require.NoError(t, r.other.Close())
	return r.transcript
}
