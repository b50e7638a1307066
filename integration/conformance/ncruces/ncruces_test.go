// Package ncruces tests ncruces/go-sqlite3, which cannot share a program with
// mattn's driver: both register the name "sqlite3".
package ncruces

import (
	"context"
	"database/sql"
	"net"
	"testing"

	"github.com/ncruces/go-sqlite3"
	_ "github.com/ncruces/go-sqlite3/driver"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
)

func openInMemory(t *testing.T) *sql.DB {
	connector, err := pool.OpenConnector("sqlite3", ":memory:")
	require.NoError(t, err)
	return createOneItem(t, sql.OpenDB(connector))
}

func createOneItem(t *testing.T, db *sql.DB) *sql.DB {
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	_, err := db.Exec("create table item (id integer primary key); insert into item values (1)")
	require.NoError(t, err)
	return db
}

func assertOneItem(t *testing.T, db *sql.DB) {
	t.Helper()
	var items int
	require.NoError(t, db.QueryRow("select count(*) from item").Scan(&items))
	assert.Equal(t, 1, items)
}

func TestInMemoryDatabaseSurvivesErrorsThatImplementNetError(t *testing.T) {
	for name, c := range map[string]struct {
		query string
		arg   any
	}{
		"duplicate key":    {"insert into item values (?)", 1},
		"quotes Oracle":    {"select json_extract('{}', ?)", "ORA-28"},
		"quotes a timeout": {"select json_extract('{}', ?)", "connection timeout"},
	} {
		t.Run(name, func(t *testing.T) {
			baseline, err := sql.Open("sqlite3", ":memory:")
			require.NoError(t, err)
			_, expected := createOneItem(t, baseline).Exec(c.query, c.arg)
			require.ErrorAs(t, expected, new(net.Error))

			db := openInMemory(t)
			_, err = db.Exec(c.query, c.arg)
			assert.Equal(t, expected, err)
			assertOneItem(t, db)
		})
	}
}

func TestInMemoryDatabaseSurvivesAnInterrupt(t *testing.T) {
	db := openInMemory(t)
	conn, err := db.Conn(t.Context())
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = conn.ExecContext(ctx,
		"with recursive n(i) as (select 1 union all select i + 1 from n where i < 1e8) select count(*) from n")
	require.ErrorIs(t, err, sqlite3.INTERRUPT)
	require.NoError(t, conn.Close())
	assertOneItem(t, db)
}

func TestInMemoryDatabaseSurvivesAnAbandonedTransaction(t *testing.T) {
	db := openInMemory(t)
	conn, err := db.Conn(t.Context())
	require.NoError(t, err)
	_, err = conn.ExecContext(t.Context(), "begin; insert into item values (2)")
	require.NoError(t, err)
	require.NoError(t, conn.Close())
	assertOneItem(t, db)
}
