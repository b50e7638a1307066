package servers

import "testing"

// Shared is one server of each kind for all the tests of a package.
type Shared struct {
	postgres    *Postgres
	postgresErr error
	mariaDB     *MariaDB
	mariaDBErr  error
}

// Run starts the servers, runs the tests and stops the servers. Call it from TestMain.
func (s *Shared) Run(m *testing.M) {
	if s.postgres, s.postgresErr = StartPostgres(); s.postgresErr == nil {
		defer s.postgres.Close()
	}
	if s.mariaDB, s.mariaDBErr = StartMariaDB(); s.mariaDBErr == nil {
		defer s.mariaDB.Close()
	}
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
