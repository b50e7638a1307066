package main

import (
	"context"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestServiceWithoutDSNServesSampleDatabaseAndRemovesIt(t *testing.T) {
	tempDirectory := t.TempDir()
	t.Setenv("TMPDIR", tempDirectory)
	server := startProgram(t, config{})

	assert.JSONEq(t, `[{"id":1,"name":"Ada"},{"id":2,"name":"Grace"},{"id":3,"name":"Edsger"}]`,
		server.getPath(t, "/employees").body)
	assert.JSONEq(t, `{"id":2,"name":"Grace"}`, server.getPath(t, "/employees/2").body)
	assert.Equal(t, http.StatusNotFound, server.getPath(t, "/employees/4").status)
	assert.Equal(t, http.StatusNotFound, server.getPath(t, "/employees/two").status)
	assert.Equal(t, http.StatusOK, server.getPath(t, "/ready").status)
	assert.Contains(t, server.getPath(t, "/metrics").body, `sql_pool_use_seconds_count{db_name="employees"} 3`+"\n")

	require.NoError(t, server.stop())
	remainingFiles, err := os.ReadDir(tempDirectory)
	require.NoError(t, err)
	assert.Empty(t, remainingFiles)
}

func TestServiceAtFullPoolRejectsRequestsAndStaysReady(t *testing.T) {
	t.Setenv("EMPLOYEES_MAX_WAIT", "20ms")
	server, _, returnConn := startWithFullPool(t)

	var requests sync.WaitGroup
	for range 20 {
		requests.Go(func() {
			expected := response{http.StatusServiceUnavailable, "overloaded; retry later\n", "1"}
			assert.Equal(t, expected, server.getPath(t, "/employees"))
		})
	}
	assert.Equal(t, http.StatusOK, server.getPath(t, "/ready").status)
	requests.Wait()
	assert.Contains(t, server.getPath(t, "/metrics").body, `sql_pool_timeouts_total{db_name="employees"} 20`+"\n")

	returnConn()
	assert.Equal(t, http.StatusOK, server.getPath(t, "/employees").status)
}

func TestShutdownCompletesWaitingRequest(t *testing.T) {
	t.Setenv("EMPLOYEES_MAX_WAIT", "1m")
	server, s, returnConn := startWithFullPool(t)
	var goroutines sync.WaitGroup
	goroutines.Go(func() { assert.Equal(t, http.StatusOK, server.getPath(t, "/employees/1").status) })
	require.Eventually(t, func() bool { return s.connector.Stats().Waiting == 1 }, testTimeout, pollInterval)

	goroutines.Go(func() { assert.NoError(t, server.stop()) })
	require.Eventually(t, func() bool {
		conn, err := net.Dial("tcp", server.addr)
		if err == nil {
			conn.Close()
		}
		return err != nil
	}, testTimeout, pollInterval, "the listener should close")
	returnConn()
	goroutines.Wait()

	stats := s.connector.Stats()
	assert.Zero(t, stats.Idle+stats.Active+stats.Closing)
}

func TestDebugPageIsServedOnlyOnItsLoopbackPort(t *testing.T) {
	server := startProgram(t, config{})

	assert.Regexp(t, `^127\.0\.0\.1:`, server.debugAddr)
	assert.Contains(t, getURL(t, "http://"+server.debugAddr).body, "<title>Connection pools</title>")
	assert.Contains(t, server.getDebugReport(t), `"Name":"employees","Status":"healthy"`)
	assert.Equal(t, http.StatusNotFound, server.getPath(t, debugPath).status)
	assert.Equal(t, http.StatusNotFound, server.getPath(t, "/leak").status)
}

func TestLeakRouteIsDiagnosedByDebugPageAndLog(t *testing.T) {
	if testing.Short() {
		t.Skip("the shutdown waits 5 seconds for the leak to end")
	}
	t.Setenv("EMPLOYEES_LEAK_THRESHOLD", "1ms")
	logs := recordLog(t)
	server := startProgram(t, config{leakDuration: shutdownTimeout / 2})

	assert.JSONEq(t, `{"id":1,"name":"Ada"}`, server.getPath(t, "/leak").body)
	var report string
	require.Eventually(t, func() bool {
		report = server.getDebugReport(t)
		return strings.Contains(report, "Possible leak: 1 of 10 connections")
	}, testTimeout, pollInterval)
	assert.Contains(t, report, "getFirstEmployee")
	waitForMatches(t, logs, "getFirstEmployee", 1)
}

func TestRunServiceWithInvalidInputReturnsErrorWithoutPassword(t *testing.T) {
	for _, c := range []struct {
		idleTimeout   string
		cfg           config
		expectedError string
	}{
		{idleTimeout: "30", expectedError: "EMPLOYEES_IDLE_TIMEOUT"},
		{cfg: config{dsn: "postgres://scott:tiger@127.0.0.1"}, expectedError: "-dsn must start with oracle://"},
		{cfg: config{dsn: "oracle://scott:tiger@127.0.0.1", dsnFile: "dsn.txt"}, expectedError: "mutually exclusive"},
		{cfg: config{dsnFile: "missing.txt"}, expectedError: "missing.txt"},
	} {
		t.Run(c.expectedError, func(t *testing.T) {
			t.Setenv("EMPLOYEES_IDLE_TIMEOUT", c.idleTimeout)
			ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
			defer cancel()
			err := runService(ctx, openTestListeners(t), c.cfg)
			require.ErrorContains(t, err, c.expectedError)
			assert.NotContains(t, err.Error(), "tiger")
		})
	}
}
