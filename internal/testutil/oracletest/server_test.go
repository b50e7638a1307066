package oracletest_test

import (
	"context"
	"database/sql"
	"strings"
	"syscall"
	"testing"

	"github.com/sijms/go-ora/v2/network"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/pool/pool/internal/testutil/oracletest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func openDB(t *testing.T, dsn string) *sql.DB {
	t.Helper()
	db := sql.OpenDB(oracletest.NewConnector(dsn))
	t.Cleanup(func() { db.Close() })
	return db
}

func requireCode(t *testing.T, expected int, err error) {
	t.Helper()
	var oracleErr *network.OracleError
	require.ErrorAs(t, err, &oracleErr)
	require.Equal(t, expected, oracleErr.ErrCode)
}

func TestEmployeesQueryReturnsAllRows(t *testing.T) {
	rows, err := openDB(t, oracletest.Start(t).URL()).Query(oracletest.EmployeesQuery)
	require.NoError(t, err)
	defer rows.Close()
	columns, err := rows.Columns()
	require.NoError(t, err)
	assert.Equal(t, []string{"ID", "NAME"}, columns)

	var names []string
	for rows.Next() {
		var id int
		var name string
		require.NoError(t, rows.Scan(&id, &name))
		names = append(names, name)
		assert.Len(t, names, id)
	}
	require.NoError(t, rows.Err())
	assert.Equal(t, oracletest.Employees(), names)
}

func TestServerPreservesValuesAcrossChunksAndPackets(t *testing.T) {
	server := oracletest.Start(t)
	db := openDB(t, server.URL())
	var actual string
	for _, size := range []int{1, 252, 253, 3000} {
		expected := strings.Repeat("x", size)
		require.NoError(t, db.QueryRow(oracletest.Echo(expected)).Scan(&actual))
		assert.Equal(t, expected, actual)
		require.NoError(t, db.QueryRow(oracletest.ArgumentQuery, expected).Scan(&actual))
		assert.Equal(t, expected, actual)
	}

	multiPacketValue := strings.Repeat("y", 70_000)
	server.Handle("from BOOK", func(oracletest.Statement) oracletest.Result {
		return oracletest.OneValue(oracletest.Text(multiPacketValue))
	})
	require.NoError(t, db.QueryRow("select TEXT from BOOK").Scan(&actual))
	assert.Equal(t, multiPacketValue, actual)
}

func TestServerRecordsStatementsAndRoundTrips(t *testing.T) {
	const insert = "insert into T values (:1, :2)"
	server := oracletest.Start(t)
	db := openDB(t, server.URL())
	require.NoError(t, db.Ping())
	tx, err := db.Begin()
	require.NoError(t, err)
	stmt, err := tx.Prepare(insert)
	require.NoError(t, err)
	_, err = stmt.Exec(1, "a")
	require.NoError(t, err)
	_, err = stmt.Exec(-2, "b")
	require.NoError(t, err)
	require.NoError(t, stmt.Close())
	require.NoError(t, tx.Commit())

	require.Len(t, server.Sessions(), 1)
	assert.Equal(t, []oracletest.Statement{
		{Session: 1, Text: insert, Args: []oracletest.Value{oracletest.Number(1), oracletest.Text("a")}, Parsed: true},
		{Session: 1, Text: insert, Args: []oracletest.Value{oracletest.Number(-2), oracletest.Text("b")}},
	}, server.Sessions()[0].Statements())
	assert.Equal(t, oracletest.Counts{
		Connects: 1, Logins: 1, Pings: 1, Parses: 1, Reruns: 1, CursorCloses: 1, Commits: 1,
	}, server.Counts())

	require.NoError(t, db.Close())
	assert.Empty(t, server.Sessions())
}

func TestLogonRequiresCurrentPassword(t *testing.T) {
	const changed = "longer than one block, with @ and /"
	server := oracletest.Start(t)
	requireCode(t, 1017, openDB(t, server.URLWithPassword(changed)).Ping())
	server.SetPassword(changed)
	require.NoError(t, openDB(t, server.URLWithPassword(changed)).Ping())
	requireCode(t, 1017, openDB(t, server.URL()).Ping())
	assert.Equal(t, 3, server.Counts().Logins)
}

func TestRefuseRejectsNewConnectionsUntilCleared(t *testing.T) {
	server := oracletest.Start(t)
	db := openDB(t, server.URL())
	server.Refuse(12516)
	requireCode(t, 12516, db.Ping())
	server.Refuse(0)
	require.NoError(t, db.Ping())
}

func TestInjectAffectsOnlyItsSession(t *testing.T) {
	server := oracletest.Start(t)
	first, second := openDB(t, server.URL()), openDB(t, server.URL())
	require.NoError(t, first.Ping())
	require.NoError(t, second.Ping())

	server.Sessions()[0].Inject(oracletest.FailWith(2396))
	requireCode(t, 2396, first.Ping())
	server.Sessions()[0].Inject(oracletest.Reset())
	require.ErrorIs(t, first.Ping(), syscall.ECONNRESET)
	require.NoError(t, second.Ping())
}

func TestBreakCancelsDelayedStatement(t *testing.T) {
	server := oracletest.Start(t)
	db := openDB(t, server.URL())
	delay := server.Delay("delete")
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		<-delay.Started
		cancel()
	}()
	_, err := db.ExecContext(ctx, "delete from T")
	requireCode(t, 1013, err)

	require.NoError(t, db.Ping())
	assert.Equal(t, 1, server.Counts().Logins, "the session is resynchronized and reused")
}
