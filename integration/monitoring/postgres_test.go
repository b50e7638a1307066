package monitoring

import (
	"context"
	"database/sql"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/integration/internal/servers"
)

// postgresService is a pool on its own PostgreSQL server, with light traffic and an open debug page.
type postgresService struct {
	*browser
	server    *servers.Postgres
	login     servers.Login
	connector *pool.Connector
}

func startPostgresService(t *testing.T) postgresService {
	server := servers.NewPostgres(t)
	login := server.NewLogin(t)
	connector, err := pool.OpenConnector("pgx", server.DSNFor(login),
		pool.WithName("orders"), pool.WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	db := sql.OpenDB(connector)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	repeatUntilTestEnds(t, 100*time.Millisecond, func() {
		ctx, cancel := context.WithTimeout(t.Context(), browserTimeout)
		defer cancel()
		_, _ = db.ExecContext(ctx, "select 1") // The faults make queries fail.
	})
	b := openDebugPage(t, connector)
	b.waitForText(".status", "^Healthy$")
	return postgresService{b, server, login, connector}
}

func TestDebugPageFollowsPostgresOutageAndRecovery(t *testing.T) {
	s := startPostgresService(t)
	s.server.Stop()
	s.waitForText(".status", "^Unhealthy$")
	s.waitForText(".reason", "^The health check failed: dials are failing: .*connection refused")
	assert.NotContains(t, s.getTexts(".reason")[0], "leak")
	s.saveScreenshot("postgres-outage")

	require.NoError(t, s.server.Start())
	s.waitForText(".status", "^Healthy$")
	s.waitForText(".history", "^An earlier attempt to open a connection failed ")
	s.saveScreenshot("postgres-recovery")
	s.assertConsoleIsEmpty()
}

func TestDebugPageFollowsRefusedPostgresLoginAndRotation(t *testing.T) {
	s := startPostgresService(t)
	rotateToPassword := func(password string) error {
		login := s.login
		login.Password = password
		return s.connector.RotateDSN(t.Context(), s.server.DSNFor(login))
	}
	require.Error(t, rotateToPassword("mistyped-secret"))
	s.waitForText(".reason", "^A rotation failed .*password authentication failed")
	assert.Equal(t, []string{"Degraded"}, s.getTexts(".status"))

	require.NoError(t, s.server.SetPassword(s.login.User, "new-secret"))
	sessions, err := s.server.ListSessions(s.login.User)
	require.NoError(t, err)
	require.NoError(t, s.server.Kill(sessions...))
	s.waitForText(".reason", "^The health check failed: dials are failing: .*password authentication failed")
	assert.NotRegexp(t, "secret|:"+s.login.Password+"@", s.getTexts("body")[0])
	s.saveScreenshot("postgres-refused-login")

	require.NoError(t, rotateToPassword("new-secret"))
	s.waitForText(".status", "^Healthy$")
	s.assertConsoleIsEmpty()
}
