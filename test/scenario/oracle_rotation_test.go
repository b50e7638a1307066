package scenario_test

import (
	"crypto/rand"
	"database/sql"
	"sync"
	"testing"

	go_ora "github.com/sijms/go-ora/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/testutil/oracletest"
)

func TestOracleRotateConnectorWithWrongPasswordKeepsFullPool(t *testing.T) {
	t.Parallel()
	f := openOraclePool(t, pool.WithMaxSize(1))
	before := f.getSessionIDs(1)
	f.server.SetPassword("changed")
	f.forEachHeldConn(1, func(*sql.Conn) {
		requireOracleCode(t, 1017,
			f.pool.RotateConnector(f.ctx, oracletest.NewConnector(f.server.URLWithPassword("mistyped"))))
	})
	assert.Equal(t, before, f.getSessionIDs(1))
	assert.Equal(t, 2, f.server.Counts().Logins, "a failed rotation costs one login")

	require.NoError(t, f.pool.RotateConnector(f.ctx, oracletest.NewConnector(f.server.URLWithPassword("changed"))))
	assert.NotEqual(t, before, f.getSessionIDs(1))
}

func TestOracleRotateDSNUnderLoadFailsNoCallAndKeepsDriverState(t *testing.T) {
	const size = 4
	f := newOracleFixture(t)
	// A driver of its own, because go-ora keeps session parameters and registered types there.
	oracleDriver, driverName := go_ora.NewDriver(), "oracle-"+rand.Text()
	sql.Register(driverName, oracleDriver)
	var err error
	f.pool, err = pool.OpenConnector(driverName, f.server.URL(), pool.WithMaxSize(size), discardLogs)
	require.NoError(t, err)
	f.db = sql.OpenDB(f.pool)
	defer f.db.Close()
	require.NoError(t, go_ora.AddSessionParam(f.db, "NLS_SORT", "BINARY_CI"))
	oldSessionIDs := f.getSessionIDs(size)
	f.server.SetPassword("changed")

	var callers sync.WaitGroup
	for index := range 2 * size {
		callers.Go(func() {
			for call := range 100 {
				if index == 0 && call == 20 {
					assert.NoError(t, f.pool.RotateDSN(f.ctx, f.server.URLWithPassword("changed")))
				}
				_, err := f.queryEcho(f.ctx, "word")
				assert.NoError(t, err)
			}
		})
	}
	callers.Wait()

	assert.Same(t, oracleDriver, f.db.Driver())
	assert.Equal(t, size, f.countAlteredSessions(size))
	for _, id := range f.getSessionIDs(size) {
		assert.NotContains(t, oldSessionIDs, id)
	}
}
