package ecosystem

import (
	"context"
	"database/sql"
	"os"
	"path/filepath"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/integration/internal/servers"
)

func TestEachDialFetchesTheCurrentToken(t *testing.T) {
	server := servers.NewPostgres(t)
	login := server.NewLogin(t)
	config, err := pgx.ParseConfig(server.DSNFor(login))
	require.NoError(t, err)
	tokenFile := filepath.Join(t.TempDir(), "token")
	currentToken := func(context.Context) (string, error) {
		token, err := os.ReadFile(tokenFile)
		return string(token), err
	}

	inner := stdlib.GetConnector(
		*config,
		stdlib.OptionBeforeConnect(func(ctx context.Context, c *pgx.ConnConfig) (err error) {
			c.Password, err = currentToken(ctx)
			return err
		}),
	)
	connector := pool.NewConnector(inner)
	db := sql.OpenDB(connector)
	defer db.Close()
	for _, next := range []string{"second", "third"} {
		require.NoError(t, server.SetPassword(login.User, next))
		require.NoError(t, os.WriteFile(tokenFile, []byte(next), 0o600))
		connector.Refresh()
		require.NoError(t, db.PingContext(t.Context()))
	}
	assert.EqualValues(t, 2, connector.Stats().Dials)
}
