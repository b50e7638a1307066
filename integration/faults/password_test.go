package faults

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
)

// With default settings neither server locks an account, so a caller's refused login is
// retried like any failed dial.
func TestCallsSucceedSoonAfterLoginsAreNoLongerRefused(t *testing.T) {
	t.Parallel()
	cases := append([]implementation{newPoolImplementation(bunDriver)}, allImplementations...)
	runConcurrentSubtests(t, cases, func(t *testing.T, c implementation) {
		server := c.getSharedServer(t)
		login := server.NewLogin(t)
		wrong := login
		wrong.Password = "mistyped"
		db := c.open(t, server.DSNFor(wrong), 10)

		var results calls
		start, ticker := time.Now(), time.Tick(time.Second/20)
		for ; time.Since(start) < 4*time.Second; <-ticker {
			results = append(results, runCall(t, testTimeout, db.selectOne))
		}

		t.Logf("%v; %d logins", results, db.dials.Load())
		if db.pool == nil {
			return
		}
		for _, refused := range results {
			require.ErrorContains(t, refused.err, c.loginRefused)
			require.NotContains(t, refused.err.Error(), wrong.Password)
		}
		assert.LessOrEqual(t, db.dials.Load(), computeMaxDials(time.Since(start)))

		require.NoError(t, server.SetPassword(login.User, wrong.Password))
		fixedAt := time.Now()
		require.Eventually(t, func() bool {
			return runCall(t, testTimeout, db.selectOne).err == nil
		}, maxRecoveryTime, pollInterval)
		t.Logf("a call succeeded %v after the password became valid", time.Since(fixedAt).Round(time.Millisecond))
	})
}

func TestBackgroundDialsWithStalePasswordDoNotLockAccount(t *testing.T) {
	t.Parallel()
	// In idleTime, dials that retry with the ordinary backoff would exceed max_password_errors.
	const maxRefusedLogins, idleTime = 6, 13 * time.Second
	d := mysqlDriver
	server := d.startOwnServer(t)
	if server.IsMySQL() {
		t.Skip("MySQL has no max_password_errors")
	}
	client{DB: server.Admin()}.mustExec(t, "SET GLOBAL max_password_errors = 10")
	login := server.NewLogin(t)
	staleLogin := login
	staleLogin.Password = "stale"

	db := openPoolOver(t, d.newConnector(t, server.DSNFor(staleLogin)), 10, pool.WithMinSize(5))
	time.Sleep(idleTime)

	require.ErrorContains(t, db.pool.Stats().DialError, d.loginRefused)
	assert.LessOrEqual(t, db.dials.Load(), int64(maxRefusedLogins))
	assert.NoError(t, d.openBaseline(t, server.DSNFor(login), 1).Ping(), "another client with the current password")
}

func TestPasswordRotationFailsNoCall(t *testing.T) {
	t.Parallel()
	t.Run("dial in flight is refused", func(t *testing.T) {
		runConcurrentSubtests(t, allDrivers, func(t *testing.T, d sqlDriver) { testRotation(t, d, beforeLogin) })
	})
	t.Run("dial in flight has logged in", func(t *testing.T) {
		runConcurrentSubtests(t, allDrivers, func(t *testing.T, d sqlDriver) { testRotation(t, d, afterLogin) })
	})
}

func testRotation(t *testing.T, d sqlDriver, stage dialStage) {
	const size = 4
	server := d.getSharedServer(t)
	login := server.NewLogin(t)
	inner := &pausingConnector{
		Connector: d.newConnector(t, server.DSNFor(login)), stage: stage, resumed: make(chan struct{}),
	}
	resumeDial := sync.OnceFunc(func() { close(inner.resumed) })
	defer resumeDial()
	db := openPoolOver(t, inner, size)
	db.mustExec(t, createWrites)
	tx, err := db.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	_, err = tx.Exec(insertWrite)
	require.NoError(t, err)

	inner.isEnabled.Store(true)
	waiter := make(chan call, 1)
	go func() { waiter <- runCall(t, testTimeout, db.selectOne) }()
	require.Eventually(t, inner.paused.Load, testTimeout, pollInterval)

	login.Password = "second"
	require.NoError(t, server.SetPassword(login.User, login.Password))
	db.pool.SetConnector(d.newConnector(t, server.DSNFor(login)))
	require.NoError(t, (<-waiter).err, "the caller does not wait for the old dial")

	oldSessions, err := server.ListSessions(login.User)
	require.NoError(t, err)
	require.Contains(t, oldSessions, queryInt(t, tx, server.SessionIDQuery()))
	db.pool.Refresh()
	resumeDial()
	require.Eventually(t, func() bool { return db.pool.Stats().Opening == 0 }, testTimeout, pollInterval)
	assert.NoError(t, db.pool.Stats().DialError, "the old password's refusal starts no backoff")
	require.NoError(t, tx.Commit())

	db.forEachHeldConn(t, size, func(conn *sql.Conn) {
		assert.NotContains(t, oldSessions, queryInt(t, conn, server.SessionIDQuery()))
	})
	assert.EqualValues(t, 1, queryInt(t, db, countWrites))
	require.NoError(t, db.Close())
	server.WaitForNoSessions(t, login.User)
}

type dialStage int

const (
	beforeLogin dialStage = iota
	afterLogin
)

// pausingConnector blocks dials at stage while isEnabled is set. Like some drivers, it ignores
// their cancellation.
type pausingConnector struct {
	driver.Connector
	stage             dialStage
	isEnabled, paused atomic.Bool
	resumed           chan struct{}
}

func (c *pausingConnector) Connect(ctx context.Context) (driver.Conn, error) {
	c.pauseAt(beforeLogin)
	defer c.pauseAt(afterLogin)
	return c.Connector.Connect(context.WithoutCancel(ctx))
}

func (c *pausingConnector) pauseAt(stage dialStage) {
	if stage == c.stage && c.isEnabled.Load() {
		c.paused.Store(true)
		<-c.resumed
	}
}
