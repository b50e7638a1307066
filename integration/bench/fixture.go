package main

import (
	"database/sql"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/pool/pool/integration/internal/servers"
)

const tableRows = 100_000

// fixture starts each server on first use, and holds the cleanup functions.
type fixture struct {
	postgres, mySQL                  func() *servers.Server
	replicaSet                       func() *servers.ReplicaSet
	sqlite                           func() string // returns the database file's path
	serverCleanups, scenarioCleanups []func()
}

func newFixture() *fixture {
	f := &fixture{}
	f.postgres = sync.OnceValue(func() *servers.Server {
		server := mustSucceed(servers.StartPostgres())
		f.serverCleanups = append(f.serverCleanups, server.Close)
		seedTable(server.Admin(), "select n, md5(n::text) from generate_series(1, $1::int) n")
		mustSucceed(server.Admin().Exec(
			"create procedure touch(n integer) language sql as 'update item set name = name where id = n'"))
		return server.Server
	})
	f.mySQL = sync.OnceValue(func() *servers.Server {
		server := mustSucceed(servers.StartMariaDB())
		f.serverCleanups = append(f.serverCleanups, server.Close)
		// MariaDB limits a recursive query to 1,000 iterations.
		seedTable(server.Admin(), `with recursive s(n) as (select 0 union all select n + 1 from s where n < 499)
			select id, left(sha2(id, 256), 32)
			from (select 500 * a.n + b.n + 1 as id from s a, s b) ids where id <= ?`)
		mustSucceed(server.Admin().Exec("create procedure touch(n integer) update item set name = name where id = n"))
		return server.Server
	})
	f.replicaSet = sync.OnceValue(func() *servers.ReplicaSet {
		set := startReplicaSet()
		f.serverCleanups = append(f.serverCleanups, set.Close)
		return set
	})
	f.sqlite = sync.OnceValue(func() string {
		dir := mustSucceed(os.MkdirTemp("", "bench"))
		f.serverCleanups = append(f.serverCleanups, func() { _ = os.RemoveAll(dir) })
		file := filepath.Join(dir, "bench.db")
		db := mustSucceed(sql.Open("sqlite", file))
		defer db.Close()
		seedTable(db, `with recursive s(n) as (select 1 union all select n + 1 from s where n < ?)
			select n, hex(randomblob(16)) from s`)
		return file
	})
	return f
}

func seedTable(db *sql.DB, rows string) {
	mustSucceed(db.Exec("create table item (id integer primary key, name varchar(40))"))
	mustSucceed(db.Exec("insert into item "+rows, tableRows))
}

// newScope returns a fixture on the same servers, whose scenario cleanups are its own.
func (f *fixture) newScope() *fixture {
	scope := *f
	scope.scenarioCleanups = nil
	return &scope
}

func (f *fixture) closeAfterScenario(closer io.Closer) {
	f.scenarioCleanups = append(f.scenarioCleanups, func() { _ = closer.Close() })
}

func (f *fixture) closeScenario() {
	for _, cleanup := range slices.Backward(f.scenarioCleanups) {
		cleanup()
	}
	f.scenarioCleanups = nil
}

func (f *fixture) close() {
	f.closeScenario()
	for _, stop := range f.serverCleanups {
		stop()
	}
}
