package conformance

import (
	"fmt"
	"net"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/uptrace/bun/driver/pgdriver"

	"github.com/pool/pool/integration/internal/servers"
)

// postgres_fdw reports a failed remote connection as SQLSTATE class 08, although the local session is healthy.
func TestForeignServerErrorClosesNoConnection(t *testing.T) {
	forEachTarget(t, slices.Concat(postgresDrivers, bunDriver), func(t *testing.T, target target) {
		db, connector := target.openPooled(t)
		r := target.newRun(t, db)
		host, port, err := net.SplitHostPort(target.server.Addr())
		require.NoError(t, err)
		r.mustExec(r.other, fmt.Sprintf(`create extension postgres_fdw;
			create server remote foreign data wrapper postgres_fdw options (host '%s', port '%s', dbname 'missing');
			create user mapping for current_user server remote;
			create foreign table far (n integer) server remote`, host, port))

		for range 20 {
			require.ErrorContains(t, r.query(db, "select * from far").err, "08001")
		}
		assert.EqualValues(t, 1, connector.Stats().Dials)
	})
}

func TestPgdriverLoginErrorIsReturnedUnchanged(t *testing.T) {
	target := newTarget(t, "pg")
	target.dsn = target.server.DSNFor(servers.Login{Password: "mistyped"})
	expected := target.openBaseline(t).Ping()
	db, _ := target.openPooled(t)

	var actual pgdriver.Error
	require.ErrorAs(t, db.Ping(), &actual)
	assert.Equal(t, "28P01", actual.Field('C'))
	assert.Equal(t, expected, db.Ping())
}
