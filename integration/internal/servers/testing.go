package servers

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// NewPostgres starts a server that lasts as long as the test.
func NewPostgres(t testing.TB) *Postgres {
	t.Helper()
	return StartForTest(t, StartPostgres)
}

// NewMariaDB starts a server that lasts as long as the test.
func NewMariaDB(t testing.TB) *MariaDB {
	t.Helper()
	return StartForTest(t, StartMariaDB)
}

// NewPgBouncer starts a PgBouncer in transaction mode that lasts as long as the test.
func (p *Postgres) NewPgBouncer(t testing.TB, sessions int) *PgBouncer {
	t.Helper()
	return StartForTest(t, func() (*PgBouncer, error) { return p.StartPgBouncer("transaction", sessions) })
}

// NewSessionPgBouncer is NewPgBouncer in session mode.
func (p *Postgres) NewSessionPgBouncer(t testing.TB, sessions int) *PgBouncer {
	t.Helper()
	return StartForTest(t, func() (*PgBouncer, error) { return p.StartPgBouncer("session", sessions) })
}

// NewProxy starts a proxy to upstream that lasts as long as the test.
func NewProxy(t testing.TB, upstream string) *Proxy {
	t.Helper()
	return StartForTest(t, func() (*Proxy, error) { return StartProxy(upstream) })
}

// NewLink is StartLink for as long as the test lasts.
func NewLink(t testing.TB, upstream string, roundTrip time.Duration) *Link {
	t.Helper()
	return StartForTest(t, func() (*Link, error) { return StartLink(upstream, roundTrip) })
}

// NewDatabase returns the DSN of a fresh, empty database.
func (s *Server) NewDatabase(t testing.TB) string {
	t.Helper()
	name, err := s.CreateDatabase()
	require.NoError(t, err)
	return s.DSNFor(Login{Database: name})
}

// NewLogin returns a fresh ordinary user, who owns an empty database.
func (s *Server) NewLogin(t testing.TB) Login {
	t.Helper()
	login, err := s.CreateLogin()
	require.NoError(t, err)
	return login
}

// WaitForNoSessions waits until the server has ended all of a user's sessions.
func (s *Server) WaitForNoSessions(t testing.TB, user string) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		sessions, err := s.ListSessions(user)
		require.NoError(t, err)
		assert.Empty(t, sessions)
	}, 30*time.Second, 10*time.Millisecond)
}

// StartForTest starts a server and closes it when the test ends.
func StartForTest[S interface{ Close() }](t testing.TB, start func() (S, error)) S {
	t.Helper()
	server, err := start()
	requireStarted(t, err)
	t.Cleanup(server.Close)
	return server
}

// requireStarted ends the test if a Start function failed. A server that is not
// installed skips the test, unless CI is set.
func requireStarted(t testing.TB, err error) {
	t.Helper()
	if _, missing := errors.AsType[*notInstalledError](err); missing && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	require.NoError(t, err)
}
