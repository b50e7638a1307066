package faults

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDemotedSessionsFailOneWrite(t *testing.T) {
	t.Parallel()
	cases := append([]implementation{newPoolImplementation(bunDriver)}, allImplementations...)
	runConcurrentSubtests(t, cases, func(t *testing.T, c implementation) {
		db, results := writeAfterDemotion(t, c, "")
		if db.pool != nil {
			assert.Len(t, results.listErrors(), 1)
		}
	})
}

// With rejectReadOnly the driver returns ErrBadConn, and relies on database/sql's third
// attempt using a new connection.
func TestDemotedSessionsFailNoWriteWithRejectReadOnly(t *testing.T) {
	t.Parallel()
	cases := []implementation{
		{mysqlDriver, "sql.DB", sqlDriver.openBaseline}, newPoolImplementation(mysqlDriver),
	}
	runConcurrentSubtests(t, cases, func(t *testing.T, c implementation) {
		_, results := writeAfterDemotion(t, c, "?rejectReadOnly=true")
		assert.Empty(t, results.listErrors())
	})
}

func writeAfterDemotion(t *testing.T, c implementation, parameters string) (client, calls) {
	const size = 10
	server := c.startOwnServer(t)
	login := server.NewLogin(t)
	db := c.open(t, server.DSNFor(login)+parameters, size)
	db.mustExec(t, createWrites)
	db.warmConns(t, size)
	require.NoError(t, server.DemoteSessions(login.User))

	results := runSequentially(t, 20, testTimeout, db.newExecWork(insertWrite))
	t.Log(results)
	assert.EqualValues(t, len(results)-len(results.listErrors()), queryInt(t, db, countWrites))
	return db, results
}

func TestWritesToReadOnlyServerCauseAtMostOneDialPerSecond(t *testing.T) {
	t.Parallel()
	runConcurrentSubtests(t, allDriversAndBun, func(t *testing.T, d sqlDriver) {
		server := d.startOwnServer(t)
		dsn := server.DSNFor(server.NewLogin(t))
		d.openBaseline(t, dsn, 1).mustExec(t, createWrites)
		require.NoError(t, server.SetReadOnly())
		db := d.openPool(t, dsn, 10)

		start := time.Now()
		results := runSequentially(t, 100, testTimeout, db.newExecWork(insertWrite))

		t.Logf("%v; %d logins", results, db.dials.Load())
		for _, refused := range results {
			require.ErrorContains(t, refused.err, d.readOnly)
		}
		// The first dial, its replacement, and one more for each second.
		assert.LessOrEqual(t, db.dials.Load(), 2+int64(time.Since(start)/time.Second))
	})
}

func TestWriteInReadOnlyTransactionPreservesConnection(t *testing.T) {
	t.Parallel()
	runConcurrentSubtests(t, allDriversAndBun, func(t *testing.T, d sqlDriver) {
		server := d.getSharedServer(t)
		db := d.openPool(t, server.NewDatabase(t), 1)
		db.mustExec(t, createWrites)
		session := queryInt(t, db, server.SessionIDQuery())

		refused := runCall(t, testTimeout,
			db.newTxWork(&sql.TxOptions{ReadOnly: true}, func(ctx context.Context, tx *sql.Tx) error {
				_, err := tx.ExecContext(ctx, insertWrite)
				return err
			}))

		require.Error(t, refused.err)
		assert.Regexp(t, "(?i)read.only transaction", refused.err.Error())
		assert.Equal(t, session, queryInt(t, db, server.SessionIDQuery()))
	})
}
