package faults

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/integration/internal/servers"
)

func TestPgBouncerInSessionModeServesMoreCallersThanItHasSessions(t *testing.T) {
	t.Parallel()
	const sessionCount, callerCount = 20, 30
	server := servers.NewPostgres(t) // The sessions would exceed the limit of the shared server.
	for _, d := range []sqlDriver{pgxDriver, pqDriver, bunDriver} {
		t.Run(d.name, func(t *testing.T) {
			dsn := server.NewSessionPgBouncer(t, sessionCount).DSN()
			db := openPoolOver(t, d.newConnector(t, dsn), 50)
			results := runConcurrently(callerCount, func() calls {
				return runSequentially(t, 1, testTimeout, db.newExecWork("SELECT pg_sleep(2)"))
			})

			t.Logf("%v; %d dials", results, db.dials.Load())
			assert.Empty(t, results.listErrors())
			assert.Zero(t, db.pool.Stats().Closes[pool.ClosedDead])
		})
	}
}

func TestTimeoutInPgBouncerSessionQueueMatchesContextError(t *testing.T) {
	t.Parallel()
	db := pgxDriver.openPool(t, shared.Postgres(t).NewSessionPgBouncer(t, 1).DSN(), 10)
	db.forEachHeldConn(t, 1, func(conn *sql.Conn) {
		require.NoError(t, conn.PingContext(t.Context()))
		assert.ErrorIs(t, runCall(t, time.Second, db.selectOne).err, context.DeadlineExceeded)
	})
}

// WithConnectTimeout bounds the whole dial, which never gets past the first host. connect_timeout bounds each host.
func TestConnectTimeoutInDSNMovesWritesFromFrozenPrimaryToPromotedStandby(t *testing.T) {
	t.Parallel()
	set := servers.NewPostgresReplicaSet(t, 1)
	primary, standby := set.Hosts[0], set.Hosts[1]
	pgxDriver.openBaseline(t, set.DSN(0), 1).mustExec(t, createWrites)
	onStandby := pgxDriver.openBaseline(t, set.DSN(1), 1)
	require.Eventually(t, func() bool {
		return runCall(t, testTimeout, onStandby.newExecWork(countWrites)).err == nil
	}, testTimeout, pollInterval)
	dsn := formatMultiHostDSN(set.Login, primary.Server, standby.Server) + " connect_timeout=2"
	db := pgxDriver.openPool(t, dsn, oldConnections)
	db.warmConns(t, oldConnections)

	require.NoError(t, primary.Freeze())
	t.Cleanup(func() { assert.NoError(t, primary.Thaw()) })
	require.NoError(t, standby.Promote())
	time.Sleep(pastCheckAfter)

	results := runSequentially(t, 20, testTimeout, db.newExecWork(insertWrite))
	t.Log(results)
	assert.Empty(t, results.listErrors())
	assert.EqualValues(t, len(results), queryInt(t, onStandby, countWrites))
}

func TestTimedOutStatementsCloseAsDiscarded(t *testing.T) {
	t.Parallel()
	sleepByDriver := map[string]string{"pgx": "SELECT pg_sleep(1)", "pq": "SELECT pg_sleep(1)", "mysql": "DO SLEEP(1)"}
	runConcurrentSubtests(t, allDrivers, func(t *testing.T, d sqlDriver) {
		db := d.openPool(t, d.getSharedServer(t).DSN(), 1)
		for range 5 {
			db.warmConns(t, 1)
			require.Error(t, runCall(t, 100*time.Millisecond, db.newExecWork(sleepByDriver[d.name])).err)
		}
		db.warmConns(t, 1)
		assert.Equal(t, pool.CloseCounts{pool.ClosedDiscarded: 5}, db.pool.Stats().Closes)
	})
}
