package scenario_test

import (
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

func leakRows(f *fixture) *sql.Rows {
	rows, err := f.db.Query("select a from orders where card = '4111' and id = ?", "secret")
	require.NoError(f, err)
	require.NoError(f, rows.Err())
	return rows
}

func TestIdleTimeOfHolderInTxStartsAtTheEndOfItsStatement(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool()
		f.server.SetFault(fake.Exec, delayBy(time.Minute))
		tx, err := f.db.Begin()
		require.NoError(f, err)
		require.NoError(f, getError(tx.Exec("update t")))
		f.advanceTime(time.Second)
		assert.Equal(f, time.Second, f.pool.Holders()[0].IdleFor)
		require.NoError(f, tx.Commit())
	})
}

func TestHoldersListsActiveConnsWithDefaultOptions(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool()
		defer leakRows(f).Close()
		f.advanceTime(time.Second)
		tx, _ := f.db.Begin()
		defer tx.Rollback() //nolint:errcheck // It only returns the connection.
		require.NoError(f, getError(tx.Exec("update t set a = ?", "secret")))
		f.advanceTime(time.Second)
		defer f.borrowConn().Close()

		holders := f.pool.Holders()
		assert.Equal(f, []pool.Holder{
			{
				ConnID: 1, Age: 2 * time.Second, IdleFor: 2 * time.Second, OpenRows: 1,
				LastSQL: "select a from orders where card = '4111' and id = ?",
			},
			{ConnID: 2, Age: time.Second, IdleFor: time.Second, LastSQL: "update t set a = ?", InTx: true},
			{ConnID: 3},
		}, holders)
		assert.Equal(f, "connection 2 held for 1s, in a transaction that awaits Commit or Rollback, "+
			"last ran: update t set a = ?", holders[1].String())
	})
}

func TestNestedQueryAtFullPoolErrorDescribesHolder(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(pool.WithMaxSize(1))
		defer leakRows(f).Close()
		for range 2 {
			err := getError(f.runQuery(f.Context()))
			assert.ErrorContains(f, err,
				"with open Rows that await Close, last ran: select a from orders where card = ...")
		}
		assert.Equal(f, 1, f.logs.CountOccurrences("timing out at a full pool"))
	})
}

func TestLeakIsReportedOnceAndNeverReclaimed(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(pool.WithLeakThreshold(time.Minute))
		f.mustQuery()
		f.advanceTime(30 * time.Second)
		rows := leakRows(f)
		f.advanceTime(time.Minute - ms)
		assert.Empty(f, f.logs.String())
		f.advanceTime(ms)
		assert.Equal(f, 1, f.logs.CountOccurrences("possible connection leak"))
		f.advanceTime(time.Hour)
		assert.True(f, rows.Next())
		assert.True(f, strings.HasPrefix(f.pool.Holders()[0].Stack,
			"github.com/pool/pool/test/scenario_test.leakRows\n"))

		require.NoError(f, rows.Close())
		for _, phrase := range []string{
			"possible connection leak", "scenario_test.leakRows", "open Rows", "was returned",
		} {
			assert.Equal(f, 1, f.logs.CountOccurrences(phrase), phrase)
		}
		assert.NotRegexp(f, "secret|'4111'", f.logs.String())
	})
}

func TestLeakAfterSlowStatementIsReportedWhenStatementHasEnded(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(pool.WithLeakThreshold(time.Minute))
		f.server.SetFault(fake.Query, delayBy(90*time.Second))
		defer leakRows(f).Close()
		assert.Equal(f, 1, f.logs.CountOccurrences("still running a statement"))
		assert.Zero(f, f.logs.CountOccurrences("possible connection leak"))
		f.advanceTime(time.Minute)
		assert.Equal(f, 1, f.logs.CountOccurrences("possible connection leak"))
	})
}

func TestHolderStackIsTheCallersAfterQueuingInSQLDB(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(pool.WithLeakThreshold(time.Minute))
		f.db.SetMaxOpenConns(1)
		first := leakRows(f)
		time.AfterFunc(ms, func() { _ = first.Close() })
		defer leakRows(f).Close()
		assert.Regexp(f, `^\S+scenario_test.leakRows\n`, f.pool.Holders()[0].Stack)
	})
}

func TestLimitErrorNamesTheLargestGroupOfHolders(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(pool.WithMaxSize(8))
		lockTx, _ := f.db.Begin()
		defer lockTx.Rollback() //nolint:errcheck // It only returns the connection.
		require.NoError(f, getError(lockTx.Exec("select pg_advisory_xact_lock(1)")))
		for i := range 7 {
			f.advanceTime(time.Second)
			rows, err := f.db.Query(fmt.Sprintf("/*traceparent='%d'*/ select id from orders where n = %[1]d", i))
			require.NoError(f, errors.Join(err, rows.Err()))
			defer rows.Close()
		}
		for _, message := range []string{
			getError(f.runQuery(f.contextWithTimeout(time.Second))).Error(), f.logs.String(),
		} {
			assert.Contains(f, message, "oldest holder: connection 1 held for 8s")
			assert.Contains(f, message,
				"7 holders for up to 7s, with open Rows that await Close, last ran: select id from orders where n = ?")
		}
	})
}
