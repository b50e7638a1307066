package main

import (
	"fmt"
	"log"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool/internal/testutil/oracletest"
)

func assertDemoOutput(t *testing.T, output string) {
	t.Helper()
	assert.Contains(t, output, "Ready with 5 connections open, of at most 10.")
	assert.Regexp(t, `Sharing: +200 concurrent requests ran on a pool of ([2-9]|10) connections`, output)
	assert.Contains(t, output, "with 10 connections active, the next request got ErrLimitReached")
	assert.Contains(t, output, "8 idle connections were closed and the minimum of 2 stay open")
}

func TestRunWithoutDSNUsesSQLiteAndRemovesItsFile(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out, "", false))

	assert.Contains(t, out.String(), "   1  Ada Lovelace\n   2  Grace Hopper\n   3  Edgar Codd\n   4  Jim Gray\n")
	assertDemoOutput(t, out.String())
	remainingFiles, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, remainingFiles)
}

func TestRunLogsNoWarning(t *testing.T) {
	var out, logged strings.Builder
	defer log.SetOutput(log.Writer())
	log.SetOutput(&logged)
	require.NoError(t, run(t.Context(), &out, "", false))
	assert.Empty(t, logged.String())
}

func TestRunWithoutSeedOnlyReadsOracle(t *testing.T) {
	t.Parallel()
	server := oracletest.Start(t)
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out, server.URL(), false))

	for i, name := range oracletest.Employees() {
		assert.Contains(t, out.String(), fmt.Sprintf("%4d  %s\n", i+1, name))
	}
	assertDemoOutput(t, out.String())
	require.Len(t, server.Statements(), 201)
	for _, statement := range server.Statements() {
		require.Equal(t, oracletest.EmployeesQuery, statement.Text)
	}
	assert.Empty(t, server.Sessions(), "every session has logged off")
}

func TestRunWithSeedCreatesAndFillsTable(t *testing.T) {
	t.Parallel()
	server := oracletest.Start(t)
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out, server.URL(), true))

	statements := server.Statements()
	assert.Contains(t, statements[0].Text, "create table EMPLOYEE")
	for _, statement := range statements[1:5] {
		assert.Contains(t, statement.Text, "insert into EMPLOYEE")
	}
	assert.Equal(t, []oracletest.Value{oracletest.Number(1), oracletest.Text("Ada Lovelace")}, statements[1].Args)
	assert.Equal(t, 1, server.Counts().Commits)
}

func TestRunWithSeedInsertsNothingIfTableExists(t *testing.T) {
	t.Parallel()
	server := oracletest.Start(t)
	server.Handle("create table", func(oracletest.Statement) oracletest.Result { return oracletest.Result{Code: 955} })
	var out strings.Builder
	require.ErrorContains(t, run(t.Context(), &out, server.URL(), true), "seeding: ORA-00955")
	assert.Len(t, server.Statements(), 1)
}

func TestRunSuggestsSeedIfTableIsMissing(t *testing.T) {
	t.Parallel()
	server := oracletest.Start(t)
	server.Handle("from EMPLOYEE", func(oracletest.Statement) oracletest.Result { return oracletest.Result{Code: 942} })
	var out strings.Builder
	require.ErrorContains(t, run(t.Context(), &out, server.URL(), false), "(-seed creates it): ORA-00942")
}

func TestRunWithWrongPasswordFailsBeforeAnyOutput(t *testing.T) {
	t.Parallel()
	server := oracletest.Start(t)
	var out strings.Builder
	require.ErrorContains(t, run(t.Context(), &out, server.URLWithPassword("wrong"), false), "connecting: ORA-01017")
	assert.Empty(t, out.String())
}
