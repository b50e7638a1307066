package conformance

import (
	"context"
	"database/sql"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/integration/internal/servers"
)

func TestPgxCachesOneStatementForAllArgumentTypes(t *testing.T) {
	c, err := pool.OpenConnector("pgx", newTarget(t, "pgx").dsn)
	require.NoError(t, err)
	db := sql.OpenDB(c)
	defer db.Close()
	stmt, err := db.Prepare("select coalesce(cardinality($1::int[]), 0)")
	require.NoError(t, err)
	for expected, arg := range []any{nil, []int{7}, []int32{7, 7}, "{7,7,7}"} {
		var actual int
		require.NoError(t, stmt.QueryRow(arg).Scan(&actual))
		assert.Equal(t, expected, actual)
	}
	assert.EqualValues(t, 1, c.Stats().StatementMisses)
}

// A connection is shared by many callers, so one caller's context must not select its user.
func TestPgxBeforeConnectReceivesNoCallerContextValues(t *testing.T) {
	type loginKey struct{}
	target := newTarget(t, "pgx")
	config, err := pgx.ParseConfig(target.dsn)
	require.NoError(t, err)
	db := sql.OpenDB(pool.NewConnector(stdlib.GetConnector(*config, stdlib.OptionBeforeConnect(
		func(ctx context.Context, config *pgx.ConnConfig) error {
			if login, chosen := ctx.Value(loginKey{}).(servers.Login); chosen {
				config.User, config.Password = login.User, login.Password
			}
			return nil
		}))))
	defer db.Close()

	ctx := context.WithValue(t.Context(), loginKey{}, target.server.NewLogin(t))
	for range 3 {
		conn, err := db.Conn(ctx)
		require.NoError(t, err)
		defer conn.Close()
		var user string
		require.NoError(t, conn.QueryRowContext(ctx, "select current_user").Scan(&user))
		assert.Equal(t, config.User, user)
	}
}
