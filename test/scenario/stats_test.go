package scenario_test

import (
	"bytes"
	"database/sql"
	"encoding/json"
	"errors"
	"expvar"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

// configError is like pgx's dial error, which holds functions and the password.
type configError struct {
	Password string
	Dial     func()
}

func (*configError) Error() string { return "cannot connect" }

func TestStatsEncodeAsJSONDuringOutage(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(1)
		f.pool.Refresh()
		f.server.FailCalls(fake.Connect, &configError{Password: "tiger"})
		require.Equal(f, 1, f.countFailedQueries(1))
		stats := f.getStats()

		encoded, err := json.Marshal(stats)
		require.NoError(f, err)
		var line bytes.Buffer
		slog.New(slog.NewJSONHandler(&line, nil)).Info("stats", "stats", stats)
		for _, text := range []string{
			string(encoded), line.String(), expvar.Func(func() any { return stats }).String(),
		} {
			for _, expected := range []string{
				`"DialError":"cannot connect"`, `"refresh":1`, `"dead":0`, `"DialFailures":1`,
			} {
				assert.Contains(f, text, expected)
			}
			assert.NotContains(f, text, "tiger")
		}

		var decoded pool.Stats
		require.NoError(f, json.Unmarshal(encoded, &decoded))
		assert.EqualError(f, decoded.DialError, "cannot connect")
		assert.True(f, stats.LastRoundTrip.Equal(decoded.LastRoundTrip))
		decoded.DialError, decoded.LastRoundTrip = stats.DialError, stats.LastRoundTrip
		assert.Equal(f, stats, decoded)
	})
}

func TestDBStatsEqualThoseOfDatabaseSQLForSameWorkload(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		runWorkload := func(db *sql.DB, getStats func() sql.DBStats) []sql.DBStats {
			first, firstErr := db.Conn(f.Context())
			held, heldErr := db.Conn(f.Context())
			require.NoError(f, errors.Join(firstErr, heldErr))
			defer held.Close()
			waitForPing := startAsync(db.Ping)
			f.advanceTime(3 * time.Second)
			require.NoError(f, errors.Join(first.Close(), waitForPing()))
			busy := getStats()
			f.advanceTime(2 * time.Minute)
			return []sql.DBStats{busy, getStats()}
		}
		baseline := sql.OpenDB(fake.New(fake.Full))
		defer baseline.Close()
		baseline.SetMaxOpenConns(2)
		baseline.SetConnMaxIdleTime(time.Minute)
		f.openPool(pool.WithMaxSize(2), pool.WithIdleTimeout(time.Minute))
		assert.Equal(f, runWorkload(baseline, baseline.Stats), runWorkload(f.db, f.pool.DBStats))
	})
}

func TestStatsShowPartialLeak(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(pool.WithMaxSize(5))
		oldest := f.borrowConn()
		f.advanceTime(time.Minute)
		leaked := f.borrowConns(3)
		f.server.SetFault(fake.Query, delayBy(time.Second))
		f.mustQuery()
		stats := f.getStats()
		assert.Equal(f, []any{5, 61 * time.Second, time.Second}, []any{
			stats.PeakActive, stats.OldestHolderAge, stats.UseDuration,
		})

		closeConns(append(leaked, oldest))
		stats = f.getStats()
		assert.Equal(f, []any{5, time.Duration(0), 65 * time.Second}, []any{
			stats.PeakActive, stats.OldestHolderAge, stats.UseDuration,
		})
	})
}

func TestHolderShowsBlockedCallAsRunning(t *testing.T) {
	type blockedCall struct {
		op       fake.Op
		run      func(*sql.Tx) error
		expected string
	}
	runCases(t, map[string]blockedCall{
		"exec": {fake.Exec, func(tx *sql.Tx) error { return getError(tx.Exec("update t")) }, "update t"},
		"query": {fake.Query, func(tx *sql.Tx) error {
			return tx.QueryRow("select a").Scan(new(int), new(string))
		}, "select a"},
		"prepare": {fake.Prepare, func(tx *sql.Tx) error { return getError(tx.Prepare("select a")) }, "select a"},
		"prepared exec": {fake.Exec, func(tx *sql.Tx) error {
			stmt, err := tx.Prepare("update t")
			if err == nil {
				defer stmt.Close()
				_, err = stmt.Exec()
			}
			return err
		}, "update t"},
		"commit": {fake.Commit, (*sql.Tx).Commit, "COMMIT"},
	}, func(f *fixture, c blockedCall) {
		f.openPool(pool.WithMaxSize(1))
		tx, err := f.db.Begin()
		require.NoError(f, err)
		defer func() { _ = tx.Rollback() }() // One case has committed.
		require.NoError(f, getError(tx.Exec("delete from earlier")))
		f.advanceTime(time.Minute)
		assert.Contains(f, f.pool.Holders()[0].String(), "last ran: delete from earlier")

		f.server.SetFault(c.op, f.blockUntilReleased)
		waitForCall := startAsync(func() error { return c.run(tx) })
		assert.ErrorContains(f, getError(f.runQuery(f.contextWithTimeout(3*time.Second))),
			"held for 1m3s, in a transaction, running for 3s: "+c.expected)
		assert.Equal(f, 3*time.Second, f.pool.Holders()[0].RunningFor)

		f.releaseBlockedCalls()
		require.NoError(f, waitForCall())
		for _, holder := range f.pool.Holders() {
			assert.Zero(f, holder.RunningFor)
		}
	})
}

func TestErrClosedNamesCallerOfDBClose(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool()
		require.NoError(f, f.db.Close())
		require.NoError(f, f.pool.Close())
		reopened := sql.OpenDB(f.pool)
		defer reopened.Close()
		for _, err := range []error{
			reopened.Ping(), f.pool.WaitReady(f.Context()), f.runProbe(), f.pool.SetMaxSize(1),
		} {
			require.ErrorIs(f, err, pool.ErrClosed)
			assert.Regexp(f,
				`closed by sql.DB.Close, called from \S+TestErrClosedNamesCallerOfDBClose\S+ \(stats_test.go:\d+\)`,
				err.Error())
		}
	})
}

func TestErrClosedIsNotWrappedAfterConnectorClose(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool()
		require.NoError(f, f.pool.Close())
		assert.Same(f, pool.ErrClosed, f.db.Ping())
	})
}
