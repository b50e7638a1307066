package faults

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool/integration/internal/servers"
)

// These tests cover sessions whose ping and statements disagree about their health.

var (
	errNodeNotReady    = &mysql.MySQLError{Number: 1047}
	errPasswordExpired = &mysql.MySQLError{Number: 1820}
)

// loadBalancer sends new connections to its current backend, without the pool's knowledge.
type loadBalancer struct {
	backend atomic.Pointer[driver.Connector]
}

func (b *loadBalancer) setBackend(backend driver.Connector) { b.backend.Store(&backend) }

func (b *loadBalancer) Connect(ctx context.Context) (driver.Conn, error) {
	return (*b.backend.Load()).Connect(ctx)
}

func (b *loadBalancer) Driver() driver.Driver { return (*b.backend.Load()).Driver() }

// With wsrep_reject_queries=ALL a node behaves as one that has left its cluster: pings
// succeed, and every statement on a table fails with error 1047.
func TestGaleraNodeOutsideClusterFailsOneCallPerConnection(t *testing.T) {
	t.Parallel()
	const size = 5
	d := mysqlDriver
	node := servers.StartForTest(t, servers.StartGalera)
	nodeDSN, healthyDSN := node.NewDatabase(t), d.getSharedServer(t).NewDatabase(t)
	d.openBaseline(t, nodeDSN, 1).mustExec(t, createWrites)
	d.openBaseline(t, healthyDSN, 1).mustExec(t, createWrites)

	var balancer loadBalancer
	balancer.setBackend(d.newConnector(t, nodeDSN))
	db := openPoolOver(t, &balancer, size)
	db.forEachHeldConn(t, size, func(conn *sql.Conn) { queryInt(t, conn, countWrites) })

	client{DB: node.Admin()}.mustExec(t, "SET GLOBAL wsrep_reject_queries = ALL")
	require.NoError(t, node.Admin().Ping())
	balancer.setBackend(d.newConnector(t, healthyDSN))
	results := runSequentially(t, 50, testTimeout, db.newExecWork(insertWrite))

	t.Log(results)
	require.ErrorIs(t, results[0].err, errNodeNotReady)
	assert.Empty(t, results[size:].listErrors())
}

func TestGaleraOutageWithoutHealthyNodeLimitsDialsAndRecovers(t *testing.T) {
	t.Parallel()
	node := servers.StartForTest(t, servers.StartGalera)
	admin, db := client{DB: node.Admin()}, mysqlDriver.openPool(t, node.NewDatabase(t), 5)
	db.mustExec(t, createWrites)

	admin.mustExec(t, "SET GLOBAL wsrep_reject_queries = ALL")
	start := time.Now()
	for _, result := range runSequentially(t, 50, testTimeout, db.newExecWork(insertWrite)) {
		require.ErrorIs(t, result.err, errNodeNotReady)
	}
	assert.LessOrEqual(t, db.dials.Load(), computeMaxDials(time.Since(start)))

	admin.mustExec(t, "SET GLOBAL wsrep_reject_queries = NONE")
	db.mustExec(t, insertWrite)
}

// A session that logged in with an expired password keeps failing after the password is renewed.
func TestCallsSucceedSoonAfterExpiredPasswordIsRenewed(t *testing.T) {
	t.Parallel()
	server := mysqlDriver.getSharedServer(t)
	if server.IsMySQL() {
		t.Skip("MySQL refuses the login instead")
	}
	login := server.NewLogin(t)
	client{DB: server.Admin()}.mustExec(t, fmt.Sprintf("ALTER USER %s PASSWORD EXPIRE", login.User))
	db := mysqlDriver.openPool(t, server.DSNFor(login), 5)
	require.ErrorIs(t, runCall(t, testTimeout, db.selectOne).err, errPasswordExpired)

	require.NoError(t, server.SetPassword(login.User, login.Password))
	assert.Eventually(t, func() bool {
		return runCall(t, testTimeout, db.selectOne).err == nil
	}, maxRecoveryTime, pollInterval)
}

// The admin console rejects the empty query that lib/pq sends as a ping, although the session works.
func TestRejectedPingOnPgBouncerConsoleClosesNoConnection(t *testing.T) {
	t.Parallel()
	bouncer := shared.Postgres(t).NewPgBouncer(t, 1)
	db := pqDriver.openPool(t, bouncer.DSNFor(servers.Login{Database: "pgbouncer"}), 1)
	db.mustExec(t, "SHOW VERSION")
	time.Sleep(pastCheckAfter)
	db.mustExec(t, "SHOW VERSION")

	assert.Positive(t, db.pool.Stats().Checks)
	assert.EqualValues(t, 1, db.dials.Load())
}
