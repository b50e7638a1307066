package differential_test

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	fake "github.com/pool/pool/internal/testutil/fakedriver"
	"github.com/pool/pool/internal/testutil/fakewrapper"
)

var writePrograms = programSpace{
	scopes:        []scope{onDB, onConn, onConn, inCommittedTx, inRolledBackTx, inFailingTx},
	tenants:       []string{"a", "b", ""},
	sql:           rapid.SampledFrom(basicSQL),
	minStatements: 1,
}.newGenerator()

// No acknowledged write may be lost, and no write that was rolled back may be committed.
func TestConcurrentCallersCommitExactlyTheAcknowledgedRows(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := drawConfig(t, noHooks, borrowHook, sessionKeyHook, bothHooks)
		programs := rapid.SliceOfN(writePrograms, 2, 4).Draw(t, "programs")
		for _, p := range programs {
			p.removeSharedRawTxs(c.Wrapper)
		}
		rapid.SyncTest(t, func(t *rapid.T) {
			f := newFixture(c)
			var expected []string
			for _, caller := range f.runConcurrently(programs) {
				expected = append(expected, listAcknowledgedRows(caller.results)...)
			}
			actual := f.server.GetCommittedRows()
			slices.Sort(expected)
			slices.Sort(actual)
			if !slices.Equal(expected, actual) {
				f.addViolation("committed rows are %v, expected %v", actual, expected)
			}
			f.failOnViolations(t, programs...)
		})
	})
}

// A raw COMMIT often gets another context than its BEGIN, as in a deferred function.
func TestRawCommitWithAnyTenantCommitsOrFails(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := drawConfig(t, noHooks, borrowHook, sessionKeyHook, sessionKeyAndReturnHook)
		tenants := rapid.SampledFrom([]string{"a", "b", ""})
		writes := []statement{{SQL: beginSQL}, {SQL: insertSQL}}
		commit := statement{
			SQL:     commitSQL,
			Before:  rapid.SampledFrom([]event{noEvent, idle2Seconds, refresh}).Draw(t, "event"),
			IsQuery: rapid.Bool().Draw(t, "query"),
		}
		p := program{
			{Scope: onDB, Tenant: tenants.Draw(t, "tenant"), Statements: writes},
			{Scope: onDB, Tenant: tenants.Draw(t, "tenant of COMMIT"), Statements: []statement{commit}},
		}
		rapid.SyncTest(t, func(t *rapid.T) {
			pooled, _ := runOnPool(c, p)
			expected := listAcknowledgedRows(pooled.results)
			if actual := pooled.server.GetCommittedRows(); !slices.Equal(expected, actual) {
				pooled.addViolation("committed rows are %v, expected %v", actual, expected)
			}
			pooled.failOnViolations(t, p)
		})
	})
}

// removeSharedRawTxs removes the raw SQL transactions that may continue in another
// caller's step, as they do under database/sql. Their outcome depends on scheduling.
func (p program) removeSharedRawTxs(wrapper fakewrapper.Config) {
	for i, s := range p {
		switch {
		case s.Scope == onDB:
			p[i].Statements = slices.DeleteFunc(s.Statements, func(s statement) bool { return isBeginSQL(s.SQL) })
		case s.Scope == onConn && wrapper.HidesCallerChange():
			p[i].Statements = append(p[i].Statements, statement{SQL: rollbackSQL})
		}
	}
}

// listAcknowledgedRows returns the rows that must be committed, given the results of one caller.
func listAcknowledgedRows(results []callResult) (committedRows []string) {
	var pendingRows []string
	inTx := false
	for _, result := range results {
		value, isInsert := strings.CutPrefix(result.call, "insert into "+fake.PermanentTable+" values ")
		switch call := result.call; {
		case call == "Tx.Commit" && result.err != nil, call == "Tx.Rollback", call == rollbackSQL, call == "Conn.Close":
			inTx, pendingRows = false, nil
		case result.err != nil:
		case call == "DB.BeginTx", isBeginSQL(call):
			inTx = true
		case call == "Tx.Commit", isCommitSQL(call):
			inTx = false
		case isInsert:
			pendingRows = append(pendingRows, fake.PermanentTable+value)
		}
		if !inTx {
			committedRows, pendingRows = append(committedRows, pendingRows...), nil
		}
	}
	return committedRows
}
