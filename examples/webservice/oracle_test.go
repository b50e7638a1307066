package main

import (
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool/internal/testutil/oracletest"
)

func startFakeOracle(t *testing.T) *oracletest.Server {
	database := oracletest.Start(t)
	database.Handle("from EMPLOYEE", func(oracletest.Statement) oracletest.Result {
		return oracletest.Result{
			Columns: []string{"ID", "NAME"},
			Rows:    [][]oracletest.Value{{oracletest.Number(7), oracletest.Text("Ada")}},
		}
	})
	return database
}

func TestServiceOnFakeOracleRecoversFromOutage(t *testing.T) {
	if testing.Short() {
		t.Skip("CheckHealth takes 5 seconds to notice the outage")
	}
	const sessionLimitCode = 12516
	database := startFakeOracle(t)
	server := startProgram(t, config{dsn: database.URL()})
	waitForProbeStatus := func(status int) {
		hasStatus := func() bool { return server.getPath(t, "/ready").status == status }
		require.Eventually(t, hasStatus, testTimeout, 10*pollInterval)
	}

	assert.JSONEq(t, `{"id":7,"name":"Ada"}`, server.getPath(t, "/employees/7").body)
	statements := database.Statements()
	require.Len(t, statements, 1)
	assert.Equal(t, []oracletest.Value{oracletest.Number(7)}, statements[0].Args)

	database.Refuse(sessionLimitCode)
	database.Inject(oracletest.Reset())
	waitForProbeStatus(http.StatusServiceUnavailable)
	assert.Equal(t, response{status: http.StatusInternalServerError, body: "internal error\n"},
		server.getPath(t, "/employees"))
	assert.Regexp(t, `"Status":"unhealthy","Reason":"[^"]*ORA-12516`, server.getDebugReport(t))

	database.Refuse(0)
	waitForProbeStatus(http.StatusOK)
	assert.JSONEq(t, `[{"id":7,"name":"Ada"}]`, server.getPath(t, "/employees").body)
}

func TestSIGHUPRotatesOnlyToValidCredentials(t *testing.T) {
	logs, database := recordLog(t), startFakeOracle(t)
	dsnFile := filepath.Join(t.TempDir(), "dsn")
	require.NoError(t, os.WriteFile(dsnFile, []byte(database.URL()+"\n"), 0o600))
	server := startProgram(t, config{dsnFile: dsnFile})
	require.Equal(t, http.StatusOK, server.getPath(t, "/employees").status)
	getLastSessionID := func() int {
		statements := database.Statements()
		return statements[len(statements)-1].Session
	}
	firstSessionID := getLastSessionID()
	rotateAndQuery := func(dsn, expectedLog string) {
		previousCount := logs.CountOccurrences(expectedLog)
		require.NoError(t, os.WriteFile(dsnFile, []byte(dsn), 0o600))
		process, err := os.FindProcess(os.Getpid())
		require.NoError(t, err)
		require.NoError(t, process.Signal(syscall.SIGHUP))
		waitForMatches(t, logs, expectedLog, previousCount+1)
		require.Equal(t, http.StatusOK, server.getPath(t, "/employees").status)
	}

	database.SetPassword("secret2")
	rotateAndQuery("", "must start with oracle://")
	rotateAndQuery(database.URLWithPassword("secret3"), "ORA-01017")
	assert.Equal(t, firstSessionID, getLastSessionID())

	rotateAndQuery(database.URLWithPassword("secret2"), "rotation succeeded")
	assert.NotEqual(t, firstSessionID, getLastSessionID())
	assert.Zero(t, logs.CountOccurrences("secret"))
}
