package differential_test

import (
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"pgregory.net/rapid"
)

// Each statement of a sequential program must find the session state, and return
// the error, that it does under database/sql. The same rows must be committed.
func TestSequentialProgramKeepsSessionStateAsDatabaseSQLDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := drawConfig(t, noHooks, noHooks, borrowHook, bothHooks, sessionKeyHook, sessionKeyAndReturnHook)
		p := drawSequentialProgram(t, c)
		rapid.SyncTest(t, func(t *rapid.T) {
			pooled, observations := runOnPool(c, p)
			baseline := runOnDatabaseSQL(c, p, observations, pooled.results)
			if difference := findDifference(baseline.formatTrace(), pooled.formatTrace()); difference != "" {
				pooled.addViolation("%s", difference)
			}
			pooled.failOnViolations(t, p)
		})
	})
}

func drawSequentialProgram(t *rapid.T, c config) program {
	space := programSpace{
		scopes: []scope{
			onDB, onConn, onDB, onConn, inCommittedTx, inRolledBackTx, inReadOnlyTx, inFailingTx, thenPanic,
		},
		tenants:       []string{"a", "b", ""},
		sql:           rapid.OneOf(rapid.SampledFrom(basicSQL), rapid.SampledFrom(stateSQLByDriver[c.DriverName])),
		minStatements: 1,
	}
	if c.HasWrapper {
		space.tenants = space.tenants[:2] // The pool would refuse a sql.Conn with no tenant on a retained handle.
	}
	if c.Hooks == noHooks || c.Hooks.hasKey() && (c.MaxSize != 1 || c.Wrapper.HidesCallerChange()) {
		// With a session key and free slots, each tenant may get a session of its own. If the wrapper hides the
		// change of caller, the pool refuses another tenant's call on a sql.Conn that has left state.
		space.tenants = space.tenants[:1]
	}
	p := space.newGenerator().Draw(t, "program")
	switch {
	case c.MaxSize == 1 || !rapid.Bool().Draw(t, "has an open Conn"):
	case rapid.Bool().Draw(t, "the open Conn is used"):
		p[rapid.IntRange(0, len(p)-1).Draw(t, "step index")].Scope = onUnclosedConn
	default:
		// Under a wrapper an unused sql.Conn borrows nothing, whereas under database/sql it
		// takes the session with its state. The two agree only while there is no state.
		p = slices.Insert(p, 0, step{Scope: thenOpenConn, Tenant: "a", Statements: []statement{{SQL: selectSQL}}})
	}
	// The last statement records the final session state.
	return append(p, step{Scope: onDB, Tenant: p[len(p)-1].Tenant, Statements: []statement{{SQL: selectSQL}}})
}

func runOnPool(c config, p program) (*caller, []stepObservation) {
	f := newFixture(c)
	db := c.openPooledDB(f.server)
	caller := f.newCaller(db.DB)
	caller.pool = db.pool
	defer f.closeAndCheck(db)
	defer caller.closeUnclosedConn()
	observations := make([]stepObservation, len(p))
	for i, s := range p {
		connectCount := db.wrapper.ConnectCount.Load()
		caller.runStep(s)
		observations[i].reusedDriverConn = db.wrapper.ConnectCount.Load() == connectCount
		switch s.Scope {
		case thenPanic:
			synctest.Sleep(2 * lateReplyTime)
			activeCount := db.pool.Stats().Active
			caller.runPanickingValuer(s)
			synctest.Sleep(2 * lateReplyTime)
			if actual := db.pool.Stats().Active; actual > activeCount {
				f.addViolation("Stats.Active rose from %d to %d after a panic in a Valuer", activeCount, actual)
			}
			fallthrough
		case inFailingTx:
			synctest.Wait()
			_, isOpen := f.server.GetSession(f.getLastConnID())
			observations[i].closedSession = !isOpen
		default:
		}
	}
	return caller, observations
}

func runOnDatabaseSQL(c config, p program, observations []stepObservation, pooledResults []callResult) *caller {
	f := newFixture(c)
	db := sql.OpenDB(f.server)
	defer db.Close()
	caller := f.newCaller(db)
	caller.model = &model{caller: caller, pooledResults: pooledResults}
	defer caller.closeUnclosedConn()
	for i, s := range p {
		caller.model.runStep(s, observations[i])
	}
	return caller
}

// formatTrace lists the session state that each statement found, the result of each call, and the committed rows.
func (c *caller) formatTrace() (trace []string) {
	for _, execution := range c.getProgramExecutions() {
		variables := maps.Clone(execution.Session.Variables)
		delete(variables, tenantVariable)
		execution.Session.Variables = variables
		trace = append(trace, fmt.Sprintf("%q ran in session state %s", execution.SQL, formatFields(execution.Session)))
	}
	for _, result := range c.results {
		if result.isRefusedCommit() {
			result.err = errCommitRefused
		}
		trace = append(trace, fmt.Sprintf("%q returned %T: %[2]v", result.call, result.err))
	}
	return append(trace, fmt.Sprint("committed rows: ", c.server.GetCommittedRows()))
}

// isRefusedCommit reports whether a raw COMMIT failed with an error that says its transaction was rolled back.
func (r callResult) isRefusedCommit() bool {
	return isCommitSQL(r.call) && r.err != nil && !errors.Is(r.err, driver.ErrBadConn) &&
		strings.Contains(r.err.Error(), "rolled back")
}

// findDifference describes the first difference between two traces, or returns "".
func findDifference(expected, actual []string) string {
	for i := range min(len(expected), len(actual)) {
		if expected[i] != actual[i] {
			return fmt.Sprintf("expected: %s\nactual:   %s", expected[i], actual[i])
		}
	}
	return "" // Only the last line of a trace lists the rows, so equal prefixes have equal lengths.
}
