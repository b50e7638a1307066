package poolhttp

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/testutil/fakedriver"
)

func TestDiagnosisNamesCauseOfEachFault(t *testing.T) {
	leakRows := func(t *testing.T, f fixture, count int) {
		for range count {
			f.leakRows(t, "select 1")
		}
	}
	holdConns := func(t *testing.T, f fixture, count int) {
		for range count {
			conn, err := f.db.Conn(t.Context())
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, conn.Close()) })
		}
	}
	startQueries := func(t *testing.T, f fixture, count int) {
		for range count {
			go func() { _, _ = f.db.ExecContext(t.Context(), "update t set n = 1") }()
		}
	}
	for _, c := range []struct {
		name           string
		causeFault     func(*testing.T, fixture)
		duration       time.Duration
		expectedStatus status
		expectedReason string // a regular expression
	}{
		{"no fault", func(t *testing.T, f fixture) { leakRows(t, f, 4) }, time.Second, statusHealthy, "responding"},
		{"one long-held sql.Conn", func(t *testing.T, f fixture) { holdConns(t, f, 1) }, time.Hour, statusHealthy, "responding"},
		{"one slow statement", func(t *testing.T, f fixture) {
			f.blockCalls(t, fakedriver.Exec)
			startQueries(t, f, 1)
		}, time.Hour, statusHealthy, "responding"},
		{"leaked Rows", func(t *testing.T, f fixture) { leakRows(t, f, 1) }, time.Minute, statusDegraded,
			`^Possible leak: 1 of 4 connections held for up to 1m0s with no statement running\.$`},
		{"leaked sql.Conns", func(t *testing.T, f fixture) { holdConns(t, f, 2) }, time.Minute, statusDegraded, "^Possible leak: 2 of 4"},
		{"all leaked", func(t *testing.T, f fixture) { leakRows(t, f, 4) }, time.Minute, statusUnhealthy, "leak"},
		{"waiters behind slow statements", func(t *testing.T, f fixture) {
			f.blockCalls(t, fakedriver.Exec)
			startQueries(t, f, 7)
		}, 2 * time.Second, statusDegraded, `^The pool is full, with 3 callers waiting; statements are running on 4 of 4 active connections, for up to 2s\.$`},
		{"waiter behind open Rows", func(t *testing.T, f fixture) {
			leakRows(t, f, 4)
			startQueries(t, f, 1)
		}, 2 * time.Second, statusDegraded, "1 caller waiting; the application is running no statement on 4 of 4"},
		{"outage", func(_ *testing.T, f fixture) { f.server.FailCalls(fakedriver.Connect, errDial) }, 0, statusUnhealthy,
			`^The health check failed: dials are failing: dial postgres://scott:\*\*\*@db.test/orders: connection refused\.$`},
		{"session limit", func(t *testing.T, f fixture) {
			leakRows(t, f, 1)
			f.server.FailCalls(fakedriver.Connect, errDial)
			startQueries(t, f, 1)
		}, time.Second, statusDegraded, "^The last attempt to open a connection failed: .*connection refused"},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t, pool.WithMaxSize(4))
				c.causeFault(t, f)
				synctest.Sleep(c.duration)
				result := getDiagnosis(t, NewDebugHandler(f.connector))
				assert.Equal(t, c.expectedStatus, result.Status)
				assert.Regexp(t, c.expectedReason, result.Reason)
			})
		})
	}
}

func TestDiagnosisReportsRejectedCallersOnlyWhileRecent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, pool.WithMaxSize(1), pool.WithMaxWait(0))
		handler := NewDebugHandler(f.connector)
		getDiagnosis(t, handler)
		conn, err := f.db.Conn(t.Context())
		require.NoError(t, err)
		require.ErrorIs(t, f.db.Ping(), pool.ErrLimitReached)
		require.NoError(t, conn.Close())

		synctest.Sleep(healthCheckInterval)
		assert.Equal(t, diagnosis{statusDegraded, "1 caller got no connection in the last 5s."}, getDiagnosis(t, handler))
		synctest.Sleep(healthCheckInterval)
		assert.Equal(t, statusHealthy, getDiagnosis(t, handler).Status)
	})
}

func TestDiagnosisReportsDeadConnsOnlyWhileRecent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		handler := NewDebugHandler(f.connector)
		getDiagnosis(t, handler)
		for range 2 {
			f.server.KillAllSessions()
			synctest.Sleep(2 * time.Second)
			require.NoError(t, f.db.Ping())
		}
		synctest.Sleep(time.Second)
		assert.Equal(t, diagnosis{statusDegraded, `2 connections were closed with reason "dead" in the last 5s.`}, getDiagnosis(t, handler))
		synctest.Sleep(healthCheckInterval)
		assert.Equal(t, statusHealthy, getDiagnosis(t, handler).Status)
	})
}
