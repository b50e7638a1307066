package servers

import (
	"context"
	"database/sql"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func openDB(t *testing.T, s *Server, dsn string) *sql.DB {
	t.Helper()
	db, err := sql.Open(s.serverType.driver, dsn)
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	return db
}

func TestServerKeepsDataAcrossRestartAndRemovesItOnClose(t *testing.T) {
	for name, start := range map[string]func(testing.TB) *Server{
		"PostgreSQL": func(t testing.TB) *Server { return NewPostgres(t).Server },
		"MariaDB":    func(t testing.TB) *Server { return NewMariaDB(t).Server },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := start(t)
			var version string
			require.NoError(t, server.Admin().QueryRow("SELECT version()").Scan(&version))
			t.Log(server.program, version)
			dsn := server.NewDatabase(t)
			_, err := openDB(t, server, dsn).Exec("CREATE TABLE kept (n int)")
			require.NoError(t, err)

			server.Stop()
			require.Error(t, server.Admin().Ping())
			require.NoError(t, server.Start())
			_, err = openDB(t, server, dsn).Exec("DELETE FROM kept")
			require.NoError(t, err)
			_, err = openDB(t, server, server.NewDatabase(t)).Exec("DELETE FROM kept")
			require.Error(t, err, "a fresh database is empty")

			server.Close()
			assert.Error(t, openDB(t, server, dsn).Ping())
			assert.NoDirExists(t, server.dataDir.dir)
		})
	}
}

func TestProxyDelaysDropsAndDisconnects(t *testing.T) {
	t.Parallel()
	server := NewPostgres(t).NewPgBouncer(t, 2).Server
	proxy := NewProxy(t, server.Addr())
	db := openDB(t, server, server.DSNVia(proxy.Addr()))

	t.Run("delays replies", func(t *testing.T) {
		const latency = 100 * time.Millisecond
		require.NoError(t, db.Ping())
		require.NoError(t, proxy.SetLatency(latency))
		start := time.Now()
		require.NoError(t, db.Ping())
		assert.GreaterOrEqual(t, time.Since(start), latency)
		require.NoError(t, proxy.SetLatency(0))
	})

	t.Run("delays the next reply", func(t *testing.T) {
		const delay = 100 * time.Millisecond
		proxy.DelayNextReply(delay)
		start := time.Now()
		require.NoError(t, db.Ping())
		assert.GreaterOrEqual(t, time.Since(start), delay)
		assert.Zero(t, proxy.replies.nextDelay.Load())
	})

	t.Run("drops the traffic of existing connections only", func(t *testing.T) {
		old, err := db.Conn(t.Context())
		require.NoError(t, err)
		defer old.Close()
		proxy.DropTraffic()
		require.NoError(t, db.Ping())
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		_, err = old.ExecContext(ctx, "SELECT 1")
		assert.ErrorIs(t, err, context.DeadlineExceeded)
	})

	t.Run("disconnects once at a reply", func(t *testing.T) {
		proxy.DisconnectAtReply("marker")
		_, err := db.Exec("SELECT 'marker'")
		require.Error(t, err)
		_, err = db.Exec("SELECT 'marker'")
		assert.NoError(t, err)
	})
}

func TestMissingServerSkipsAndNamesItsPackage(t *testing.T) {
	t.Setenv("CI", "")
	_, err := findProgram("no-such-server", "some-package")
	require.ErrorContains(t, err, "install the Debian package some-package")

	var inner *testing.T
	t.Run("missing", func(t *testing.T) {
		inner = t
		requireStarted(t, err)
	})
	assert.True(t, inner.Skipped())
}

func TestFindProgramSearchesConfiguredDirectoriesFirstInOrder(t *testing.T) {
	empty, first, second := t.TempDir(), t.TempDir(), t.TempDir()
	for _, directory := range []string{first, second} {
		require.NoError(t, os.WriteFile(filepath.Join(directory, "postgres"), nil, 0o700))
	}
	t.Setenv(directoriesVariable, empty+":"+first+":"+second)
	path, err := findProgram("postgres", "postgresql")
	require.NoError(t, err)
	assert.Equal(t, filepath.Join(first, "postgres"), path)

	for _, invalidPath := range []string{filepath.Join(empty, "missing"), "."} {
		t.Setenv(directoriesVariable, invalidPath)
		_, err = findProgram("postgres", "postgresql")
		assert.ErrorContains(t, err, directoriesVariable)
	}
}
