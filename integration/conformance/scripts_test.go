package conformance

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
)

// These scripts contain the words of a raw transaction, and the pool must refuse none of them.

func testCommitInBlockAfterFailedScript(r *run) {
	blocks := []string{"create procedure commit_item() begin delete from item where id = 3; commit; end"}
	if !r.server.IsMySQL() {
		blocks = append(blocks, "begin not atomic insert into item values (4, 'four'); commit; end")
	}
	r.mustExec(r.other, "drop procedure if exists commit_item")
	for _, block := range blocks {
		require.Error(r, r.exec(r.db, "begin; insert into item values (1, 'again'); commit"))
		require.NoError(r, r.exec(r.db, block))
	}
	require.NoError(r, r.exec(r.db, "call commit_item()"))
	assert.Len(r, r.query(r.other, "select * from item order by id").rows, 1+len(blocks))
}

// On SQLite, SAVEPOINT outside a transaction begins one, which either RELEASE or COMMIT ends.
func testSavepointsOnSuccessiveConns(r *run) {
	execOnClosedConn("savepoint s", "insert into item values (4, 'released')", "release s")(r)
	execOnClosedConn("savepoint s", "insert into item values (5, 'committed')", "commit")(r)
	assert.Len(r, r.query(r.other, "select * from item order by id").rows, 5)
}

func TestScriptsRunWithBorrowHookAfterOneThatEndsWithEND(t *testing.T) {
	forEachTarget(t, slices.Concat(postgresDrivers, sqliteDrivers), func(t *testing.T, target target) {
		db, _ := target.openPooled(t, pool.WithBorrowHook(func(ctx context.Context, s pool.Session) error {
			return s.Exec(ctx, "select 1")
		}))
		r := target.newRun(t, db)
		r.mustExec(db, "BEGIN; create index item_name on item (name); END")
		for i := range 3 {
			r.mustExec(db, fmt.Sprintf("begin; insert into item values (%d, 'new'); commit; select 1", 4+i))
		}
		assert.EqualValues(t, 6, r.countItems(r.other))
	})
}
