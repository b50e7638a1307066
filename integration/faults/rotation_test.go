package faults

import (
	"context"
	"database/sql"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
)

// openByName opens a pool through the driver's registered name, as RotateDSN requires.
func (d sqlDriver) openByName(t *testing.T, dsn string, opts ...pool.Option) client {
	t.Helper()
	name := map[string]string{"pgx": "pgx", "pq": "postgres", "mysql": "mysql"}[d.name]
	connector, err := pool.OpenConnector(name, dsn, append(opts, pool.WithLogger(slog.New(slog.DiscardHandler)))...)
	require.NoError(t, err)
	return client{DB: closeOnCleanup(t, sql.OpenDB(connector)), pool: connector}
}

// runRotationSubtests runs test on each driver, with RotateDSN and with RotateConnector as rotate.
func runRotationSubtests(t *testing.T, test func(t *testing.T, d sqlDriver, rotate func(client, string) error)) {
	t.Run("RotateDSN", func(t *testing.T) {
		runConcurrentSubtests(t, allDrivers, func(t *testing.T, d sqlDriver) {
			test(t, d, func(db client, dsn string) error { return db.pool.RotateDSN(t.Context(), dsn) })
		})
	})
	t.Run("RotateConnector", func(t *testing.T) {
		runConcurrentSubtests(t, allDrivers, func(t *testing.T, d sqlDriver) {
			test(t, d, func(db client, dsn string) error {
				return db.pool.RotateConnector(t.Context(), d.newConnector(t, dsn))
			})
		})
	})
}

func TestRotationToWrongPasswordKeepsSessionOfFullPool(t *testing.T) {
	t.Parallel()
	runRotationSubtests(t, func(t *testing.T, d sqlDriver, rotate func(client, string) error) {
		server := d.getSharedServer(t)
		login := server.NewLogin(t)
		db := d.openByName(t, server.DSNFor(login), pool.WithMaxSize(1))
		sessionID := queryInt(t, db, server.SessionIDQuery())
		require.NoError(t, server.SetPassword(login.User, "second"))

		login.Password = "mistyped"
		db.forEachHeldConn(t, 1, func(*sql.Conn) {
			err := rotate(db, server.DSNFor(login))
			require.ErrorContains(t, err, d.loginRefused)
			assert.NotContains(t, err.Error(), login.Password)
		})
		for range 12 {
			assert.Equal(t, sessionID, queryInt(t, db, server.SessionIDQuery()))
		}
		assert.NoError(t, db.pool.Stats().DialError)
	})
}

func TestRotationUnderLoadReplacesSessionsAndFailsNoCall(t *testing.T) {
	t.Parallel()
	runRotationSubtests(t, func(t *testing.T, d sqlDriver, rotate func(client, string) error) {
		const size, callerCount, callsAfterRotation = 4, 8, 10
		server := d.getSharedServer(t)
		login := server.NewLogin(t)
		db := d.openByName(t, server.DSNFor(login), pool.WithMaxSize(size))
		db.warmConns(t, size)
		oldSessions, err := server.ListSessions(login.User)
		require.NoError(t, err)
		login.Password = "second"
		require.NoError(t, server.SetPassword(login.User, login.Password))

		sleepInTx := db.newTxWork(nil, func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, d.sleep10ms)
			return err
		})
		isRotated, results := make(chan struct{}), make(chan calls, 1)
		go func() {
			results <- runConcurrently(callerCount, func() (done calls) {
				for deadline := time.Now().Add(testTimeout); time.Now().Before(deadline); {
					select {
					case <-isRotated:
						return append(done, runSequentially(t, callsAfterRotation, testTimeout, sleepInTx)...)
					default:
						done = append(done, runCall(t, testTimeout, sleepInTx))
					}
				}
				return done
			})
		}()
		assert.Eventually(t, func() bool { return db.pool.Stats().Waiting > 0 }, testTimeout, time.Millisecond)
		assert.NoError(t, rotate(db, server.DSNFor(login)))
		close(isRotated)
		assert.Empty(t, (<-results).listErrors())

		db.forEachHeldConn(t, size, func(conn *sql.Conn) {
			assert.NotContains(t, oldSessions, queryInt(t, conn, server.SessionIDQuery()))
		})
		require.NoError(t, db.Close())
		server.WaitForNoSessions(t, login.User)
	})
}

func TestRotateDSNMasksPasswordOfMalformedDSN(t *testing.T) {
	t.Parallel()
	runConcurrentSubtests(t, allDrivers, func(t *testing.T, d sqlDriver) {
		server := d.getSharedServer(t)
		db := d.openByName(t, server.DSNFor(server.NewLogin(t)))
		err := db.pool.RotateDSN(t.Context(), "postgres://scott:tiger@127.0.0.1:port/orders")
		require.Error(t, err)
		assert.NotContains(t, err.Error(), "tiger")
		assert.NoError(t, db.selectOne(t.Context()))
	})
}
