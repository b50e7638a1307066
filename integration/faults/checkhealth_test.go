package faults

import (
	"encoding/json"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
)

func TestCheckHealthFailsWhileServerIsStoppedAndRecoversWithoutTraffic(t *testing.T) {
	t.Parallel()
	runConcurrentSubtests(t, allDrivers, func(t *testing.T, d sqlDriver) {
		server := d.startOwnServer(t)
		db := d.openByName(t, server.DSN())
		db.warmConns(t, 3)
		checkHealth := func() error { return runCall(t, testTimeout, db.pool.CheckHealth).err }
		require.NoError(t, checkHealth())

		server.Stop()
		require.Eventually(t, func() bool { return checkHealth() != nil }, testTimeout, 100*time.Millisecond)
		assert.ErrorIs(t, checkHealth(), syscall.ECONNREFUSED)
		encoded, err := json.Marshal(db.pool.Stats())
		require.NoError(t, err)
		assert.Contains(t, string(encoded), "connection refused")

		require.NoError(t, server.Start())
		assert.NoError(t, checkHealth())
	})
}

func TestCheckHealthFollowsRefusedLoginAndCheckQuery(t *testing.T) {
	t.Parallel()
	runConcurrentSubtests(t, allDrivers, func(t *testing.T, d sqlDriver) {
		server := d.getSharedServer(t)
		login := server.NewLogin(t)
		login.Password = "second"
		db := d.openByName(t, server.DSNFor(login), pool.WithCheckQuery("SELECT 1 FROM health"))
		checkHealth := func() error { return runCall(t, testTimeout, db.pool.CheckHealth).err }
		require.ErrorContains(t, checkHealth(), d.loginRefused)

		encoded, err := json.Marshal(db.pool.Stats())
		require.NoError(t, err)
		assert.Contains(t, string(encoded), d.loginRefused)
		assert.NotContains(t, string(encoded), login.Password)

		require.NoError(t, server.SetPassword(login.User, login.Password))
		require.ErrorContains(t, checkHealth(), "the check query is failing")

		d.openBaseline(t, server.DSNFor(login), 1).mustExec(t, "CREATE TABLE health (id int)")
		assert.NoError(t, checkHealth())
		assert.Zero(t, db.pool.Stats().Borrows)
	})
}
