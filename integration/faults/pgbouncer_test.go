package faults

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
)

const echoQuery = "SELECT $1::int"

// singleRoundTripParameters holds the DSN parameters that each driver needs for concurrent
// callers to share server sessions, with or without the pool.
var singleRoundTripParameters = map[string]string{
	pgxDriver.name: "&default_query_exec_mode=exec",
	pqDriver.name:  "&binary_parameters=yes",
}

func TestPgBouncerServesConcurrentCallers(t *testing.T) {
	t.Parallel()
	runConcurrentSubtests(t, postgresDrivers, func(t *testing.T, d sqlDriver) {
		compareBehindPgBouncer(t, d, singleRoundTripParameters[d.name], func(db client) calls {
			return runConcurrently(20, func() calls {
				return append(runSequentially(t, 10, testTimeout, db.echoAdHoc),
					runSequentially(t, 10, testTimeout, db.newTxWork(nil, echoInTx))...)
			})
		})
	})
}

func TestPgBouncerServesSequentialCallerWithDriverDefaults(t *testing.T) {
	t.Parallel()
	runConcurrentSubtests(t, postgresDrivers, func(t *testing.T, d sqlDriver) {
		compareBehindPgBouncer(t, d, "", func(db client) calls {
			return append(runSequentially(t, 10, testTimeout, db.echoAdHoc),
				runSequentially(t, 10, testTimeout, db.echoPrepared)...)
		})
	})
}

// Plain database/sql deallocates a closed statement on the server. One that the pool has
// cached conflicts by name with the next connection that PgBouncer assigns to that session.
func TestPgBouncerPreparesStatementCachedOnIdleConnection(t *testing.T) {
	t.Parallel()
	runConcurrentSubtests(t, postgresDrivers, func(t *testing.T, d sqlDriver) {
		compareBehindPgBouncer(t, d, singleRoundTripParameters[d.name], func(db client) (results calls) {
			// The held connection is returned last, so it is borrowed next.
			db.forEachHeldConn(t, 1, func(*sql.Conn) { results = runSequentially(t, 1, testTimeout, db.echoPrepared) })
			return append(results, runSequentially(t, 3, testTimeout, db.echoPrepared)...)
		})
	})
}

// The pool cannot close a statement on an active connection, so this requires WithStatementCache(0).
func TestPgBouncerPreparesStatementUsedOnActiveConnectionWithoutCache(t *testing.T) {
	t.Parallel()
	runConcurrentSubtests(t, postgresDrivers, func(t *testing.T, d sqlDriver) {
		compareBehindPgBouncer(t, d, singleRoundTripParameters[d.name], func(db client) calls {
			results := runSequentially(t, 1, testTimeout, db.echoPrepared)
			db.forEachHeldConn(t, 1, func(*sql.Conn) {
				results = append(results, runSequentially(t, 3, testTimeout, db.echoPrepared)...)
			})
			return results
		}, pool.WithStatementCache(0))
	})
}

// compareBehindPgBouncer requires that load works on plain database/sql, and then on the pool.
func compareBehindPgBouncer(
	t *testing.T, d sqlDriver, parameters string, load func(client) calls, opts ...pool.Option,
) {
	t.Helper()
	dsn := func() string { return shared.Postgres(t).NewPgBouncer(t, 3).DSN() + parameters }
	require.Empty(t, load(d.openBaseline(t, dsn(), 10)).listErrors(), "plain database/sql")

	db := openPoolOver(t, d.newConnector(t, dsn()), 10, opts...)
	assert.Empty(t, load(db).listErrors())
	assert.Zero(t, db.pool.Stats().Closes)
}

func TestLongPgBouncerQueueClosesNoConnection(t *testing.T) {
	t.Parallel()
	const size, queueTime = 10, 3 * time.Second
	runConcurrentSubtests(t, postgresDrivers, func(t *testing.T, d sqlDriver) {
		bouncer := shared.Postgres(t).NewPgBouncer(t, 1)
		db := d.openPool(t, bouncer.DSN()+singleRoundTripParameters[d.name], size)
		db.warmConns(t, size)
		time.Sleep(pastCheckAfter) // so that the pool's checks have to queue too

		blockingTx, err := bouncer.Admin().BeginTx(t.Context(), nil)
		require.NoError(t, err)
		released := time.Now().Add(queueTime)
		time.AfterFunc(queueTime, func() { _ = blockingTx.Rollback() }) // If it fails, so do the calls.
		results := runConcurrently(size, func() calls { return runSequentially(t, 1, testTimeout, db.echoAdHoc) })

		t.Log(results)
		assert.Empty(t, results.listErrors())
		assert.Empty(t, results.filter(func(c call) bool { return c.end.Before(released) }), "every call queued")
		db.warmConns(t, size)
		stats := db.pool.Stats()
		assert.Positive(t, stats.Checks)
		assert.Zero(t, stats.Closes)
	})
}

func (c client) echoAdHoc(ctx context.Context) error {
	return verifyEcho(func(n int32) *sql.Row { return c.QueryRowContext(ctx, echoQuery, n) })
}

func (c client) echoPrepared(ctx context.Context) error { return prepareAndEcho(ctx, c.PrepareContext) }

func echoInTx(ctx context.Context, tx *sql.Tx) error { return prepareAndEcho(ctx, tx.PrepareContext) }

func prepareAndEcho(ctx context.Context, prepare func(context.Context, string) (*sql.Stmt, error)) error {
	stmt, err := prepare(ctx, echoQuery)
	if err != nil {
		return err
	}
	return errors.Join(verifyEcho(func(n int32) *sql.Row { return stmt.QueryRowContext(ctx, n) }), stmt.Close())
}

func verifyEcho(query func(int32) *sql.Row) error {
	sent := rand.Int32()
	var received int32
	if err := query(sent).Scan(&received); err != nil {
		return err
	}
	if received != sent {
		return fmt.Errorf("sent %d and received %d", sent, received)
	}
	return nil
}
