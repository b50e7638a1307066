package differential_test

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// A Refresh, or a ping with no tenant, must not split a raw transaction on the sql.DB.
func TestSequentialProgramCommitsTheSameRowsAcrossRefreshes(t *testing.T) {
	programs := programSpace{
		scopes:        []scope{onDB, onDB, inCommittedTx},
		tenants:       []string{"a"},
		sql:           rapid.SampledFrom(append([]string{stopAutocommitSQL}, basicSQL...)),
		events:        []event{refresh, refresh, pingWithNoTenant, idle2Seconds, idle31Minutes},
		minStatements: 1,
	}.newGenerator()
	rapid.Check(t, func(t *rapid.T) {
		c := drawConfig(t, noHooks, borrowHook, sessionKeyHook, sessionKeyAndReturnHook)
		c.Setters.MaxLifetime = 0
		if c.MaxSize == 1 {
			c.MaxSize = 2 // At its max size, the pool must give the ping the transaction's connection.
		}
		p := programs.Draw(t, "program")
		p.removeDocumentedLosses()
		rapid.SyncTest(t, func(t *rapid.T) {
			pooled, observations := runOnPool(c, p)
			expected := runOnDatabaseSQL(c, p, observations, pooled.results).server.GetCommittedRows()
			if actual := pooled.server.GetCommittedRows(); !slices.Equal(expected, actual) {
				pooled.addViolation("committed rows are %v, expected %v", actual, expected)
			}
			pooled.checkErrors()
			pooled.failOnViolations(t, p)
		})
	})
}

// removeDocumentedLosses removes the two ways in which the pool may discard autocommit=0: a Refresh between
// two transactions, and the end of the sql.Tx that has set it.
func (p program) removeDocumentedLosses() {
	stopsAutocommit := slices.ContainsFunc(p, func(s step) bool {
		return slices.ContainsFunc(s.Statements, func(s statement) bool { return s.SQL == stopAutocommitSQL })
	})
	for _, s := range p {
		for i := range s.Statements {
			statement := &s.Statements[i]
			if stopsAutocommit && statement.Before == refresh {
				statement.Before = noEvent
			}
			if statement.SQL == stopAutocommitSQL && s.Scope != onDB {
				statement.SQL = selectSQL
			}
		}
	}
}
