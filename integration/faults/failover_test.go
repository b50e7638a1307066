package faults

import (
	"database/sql"
	"fmt"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/integration/internal/servers"
)

const (
	oldConnections = 5
	createWrites   = "CREATE TABLE writes (n int)"
	insertWrite    = "INSERT INTO writes VALUES (1)"
	countWrites    = "SELECT count(*) FROM writes"
)

func TestPostgresFailoverMovesWritesToPromotedStandby(t *testing.T) {
	t.Parallel()
	runConcurrentSubtests(t, postgresDrivers, func(t *testing.T, d sqlDriver) {
		primary := servers.NewPostgres(t)
		login := primary.NewLogin(t)
		d.openBaseline(t, primary.DSNFor(login), 1).mustExec(t, createWrites)
		standby := servers.StartForTest(t, primary.StartStandby)
		db := d.openPool(t, formatMultiHostDSN(login, primary.Server, standby.Server), oldConnections)
		db.warmConns(t, oldConnections)

		require.NoError(t, standby.Promote())
		require.NoError(t, primary.SetReadOnly())

		assertWritesMove(t, d, db, d.openBaseline(t, standby.DSNFor(login), 1).DB)
	})
}

// formatMultiHostDSN is in keyword form, because lib/pq misreads several ports in a URL.
func formatMultiHostDSN(login servers.Login, first, second *servers.Server) string {
	a, b := netip.MustParseAddrPort(first.Addr()), netip.MustParseAddrPort(second.Addr())
	return fmt.Sprintf("host=%v,%v port=%d,%d user=%s password=%s dbname=%s "+
		"sslmode=disable target_session_attrs=read-write",
		a.Addr(), b.Addr(), a.Port(), b.Port(), login.User, login.Password, login.Database)
}

// go-sql-driver accepts only one host, so the test calls SetConnector with the new one.
func TestMariaDBFailoverMovesWritesToNewConnector(t *testing.T) {
	t.Parallel()
	d := mysqlDriver
	old, promoted := d.startOwnServer(t), d.getSharedServer(t)
	db := d.openPool(t, old.DSNFor(old.NewLogin(t)), oldConnections)
	db.mustExec(t, createWrites)
	db.warmConns(t, oldConnections)
	promotedDSN := promoted.NewDatabase(t)
	promotedDB := d.openBaseline(t, promotedDSN, 1)
	promotedDB.mustExec(t, createWrites)

	require.NoError(t, old.SetReadOnly())
	db.pool.SetConnector(d.newConnector(t, promotedDSN))

	assertWritesMove(t, d, db, promotedDB.DB)
}

func assertWritesMove(t *testing.T, d sqlDriver, db client, promoted *sql.DB) {
	t.Helper()
	results := runSequentially(t, 20, testTimeout, db.newExecWork(insertWrite))
	failures := results.listErrors()
	t.Log(results)

	require.Len(t, failures, 1, "one read-only error retires every old session")
	assert.ErrorContains(t, failures[0], d.readOnly)
	assert.Positive(t, db.pool.Stats().Closes[pool.ClosedReadOnly])
	assert.EqualValues(t, len(results)-len(failures), queryInt(t, promoted, countWrites))
}
