package scenario_test

import (
	"database/sql/driver"
	"testing"
	"time"

	go_ora "github.com/sijms/go-ora/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/testutil/oracletest"
)

// rotatePassword switches the pool to a new password, as the manual describes. go-ora keeps registered types
// and session parameters in its driver, so the new connector must share it.
func (f *oracleFixture) rotatePassword(password string) {
	f.t.Helper()
	inner, err := f.db.Driver().(driver.DriverContext).OpenConnector(f.server.URLWithPassword(password))
	require.NoError(f.t, err)
	f.pool.SetConnector(inner)
}

// Testing a full minute of backoff needs virtual time, which real sockets prevent.
// This test shows that go-ora's refused login starts the backoff.
func TestOracleWrongPasswordDoesNotLockTheAccount(t *testing.T) {
	t.Parallel()
	const callCount = 30
	baseline, pooled := openOracleBaseline(t), openOraclePool(t)
	baseline.server.SetPassword("changed")
	pooled.server.SetPassword("changed")

	ticker := time.NewTicker(50 * time.Millisecond)
	defer ticker.Stop()
	for range callCount {
		requireOracleCode(t, 1017, baseline.db.PingContext(baseline.ctx))
		requireOracleCode(t, 1017, pooled.db.PingContext(pooled.ctx))
		<-ticker.C
	}
	baselineLogins, pooledLogins := baseline.server.Counts().Logins, pooled.server.Counts().Logins
	t.Logf("logins for %d calls at 20 a second: database/sql %d, pool %d", callCount, baselineLogins, pooledLogins)
	assert.Equal(t, callCount, baselineLogins)
	assert.LessOrEqual(t, pooledLogins, 6)

	pooled.rotatePassword("changed")
	assert.NoError(t, pooled.db.PingContext(pooled.ctx), "the correct password ends the backoff")
}

func TestOracleListenerRefusalIsReturnedUntilListenerAccepts(t *testing.T) {
	t.Parallel()
	f := openOraclePool(t)
	f.server.Refuse(12516)
	requireOracleCode(t, 12516, f.db.PingContext(f.ctx))
	f.server.Refuse(0)
	assert.NoError(t, f.db.PingContext(f.ctx))
}

func TestOraclePasswordRotationDuringTxAndDialFailsNoCall(t *testing.T) {
	t.Parallel()
	const size = 3
	f := openOraclePool(t, pool.WithMaxSize(size))
	tx, err := f.db.BeginTx(f.ctx, nil)
	require.NoError(t, err)
	logon := f.server.DelayLogon()
	waiterErr := make(chan error, 1)
	go func() {
		_, err := f.queryEcho(f.ctx, "waiter")
		waiterErr <- err
	}()
	f.waitForDelayStart(logon)
	oldSessions := f.server.Sessions()
	require.Len(t, oldSessions, 2)

	f.server.SetPassword("changed")
	f.rotatePassword("changed")
	require.NoError(t, <-waiterErr)
	logon.Release()
	f.waitUntil("dials end", func() bool { return f.pool.Stats().Opening == 0 })
	// If the pool cancelled the dial, its break marker must not fail a caller.
	assert.Len(t, f.getSessionIDs(size-1), size-1)

	f.pool.Refresh()

	_, err = tx.ExecContext(f.ctx, "delete from EMPLOYEE")
	require.NoError(t, err)
	require.NoError(t, tx.Commit())
	borrowedIDs := f.getSessionIDs(size)
	for _, session := range oldSessions {
		assert.NotContains(t, borrowedIDs, session.ID())
	}
	f.waitUntil("the old sessions log off", func() bool { return len(f.server.Sessions()) == size })
	assert.Zero(t, f.pool.Stats().DialFailures)
}

func TestOracleSetConnectorKeepsRegisteredTypes(t *testing.T) {
	t.Parallel()
	type badge struct {
		Number int64 `udt:"NUM"`
	}
	f := openOraclePool(t)
	f.server.Handle("ALL_TYPES", func(oracletest.Statement) oracletest.Result {
		return oracletest.OneValue(oracletest.Raw([]byte("an ID for a type")))
	})
	f.server.Handle("ALL_TYPE_ATTRS", func(oracletest.Statement) oracletest.Result {
		return oracletest.Result{
			Columns: []string{"ATTR_NAME", "ATTR_TYPE_NAME", "LENGTH", "ATTR_NO"},
			Rows: [][]oracletest.Value{
				{oracletest.Text("NUM"), oracletest.Text("NUMBER"), oracletest.Number(22), oracletest.Number(1)},
			},
		}
	})
	require.NoError(t, go_ora.RegisterType(f.db, "BADGE", "", badge{}))
	sendBadge := func() error {
		_, err := f.db.ExecContext(f.ctx, "begin ISSUE(:1); end;", badge{Number: 7})
		return err
	}

	f.server.SetPassword("changed")
	f.rotatePassword("changed")
	f.pool.Refresh()
	require.NoError(t, sendBadge())
	statements := f.server.Statements()
	sent := statements[len(statements)-1]
	assert.Equal(t, 2, sent.Session)
	assert.Equal(t, oracletest.TypeObject, sent.Args[0].Type)
	assert.Contains(t, sent.Args[0].Data, oracletest.Number(7).Data)

	// rotatePassword is needed because go_ora.NewConnector creates a driver with no registered types.
	f.pool.SetConnector(go_ora.NewConnector(f.server.URLWithPassword("changed")))
	f.pool.Refresh()
	assert.ErrorContains(t, sendBadge(), "call register type")
}
