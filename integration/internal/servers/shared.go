package servers

import (
	"sync"
	"testing"
)

// Shared is one server of each kind for all the tests of a package.
type Shared struct {
	postgres    *Postgres
	postgresErr error
	mariaDB     *MariaDB
	mariaDBErr  error

	clickHouse, firebird lazyServer
}

// lazyServer is started by the first test that needs it, because most packages do not.
type lazyServer struct {
	once   sync.Once
	server *Server
	err    error
}

func (l *lazyServer) getOrStart(t testing.TB, start func() (*Server, error)) *Server {
	t.Helper()
	l.once.Do(func() { l.server, l.err = start() })
	requireStarted(t, l.err)
	return l.server
}

func (l *lazyServer) close() {
	if l.server != nil {
		l.server.Close()
	}
}

// Run starts the servers, runs the tests and stops the servers. Call it from TestMain.
func (s *Shared) Run(m *testing.M) {
	if s.postgres, s.postgresErr = StartPostgres(); s.postgresErr == nil {
		defer s.postgres.Close()
	}
	if s.mariaDB, s.mariaDBErr = StartMariaDB(); s.mariaDBErr == nil {
		defer s.mariaDB.Close()
	}
	defer s.clickHouse.close()
	defer s.firebird.close()
	m.Run()
}

// Postgres returns that server, or ends the test if it did not start.
func (s *Shared) Postgres(t testing.TB) *Postgres {
	t.Helper()
	requireStarted(t, s.postgresErr)
	return s.postgres
}

// MariaDB returns that server, or ends the test if it did not start.
func (s *Shared) MariaDB(t testing.TB) *MariaDB {
	t.Helper()
	requireStarted(t, s.mariaDBErr)
	return s.mariaDB
}

// ClickHouse returns that server, or ends the test if it did not start.
func (s *Shared) ClickHouse(t testing.TB) *Server {
	t.Helper()
	return s.clickHouse.getOrStart(t, StartClickHouse)
}

// Firebird returns that server, or ends the test if it did not start.
func (s *Shared) Firebird(t testing.TB) *Server {
	t.Helper()
	return s.firebird.getOrStart(t, StartFirebird)
}
