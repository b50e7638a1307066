package conformance

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/lib/pq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/integration/internal/servers"
)

// pgx itself pings after an idle period, unless OptionShouldPing disables that.
func TestQueryAfterIdlePeriodSendsOnePing(t *testing.T) {
	const idlePeriod = 1200 * time.Millisecond
	neverPing := stdlib.OptionShouldPing(func(context.Context, stdlib.ShouldPingParams) bool { return false })
	onPgx := func(opts ...stdlib.OptionOpenDB) func(string) (driver.Connector, error) {
		return func(dsn string) (driver.Connector, error) {
			config, err := pgx.ParseConfig(dsn)
			if err != nil {
				return nil, err
			}
			return stdlib.GetConnector(*config, opts...), nil
		}
	}
	onPq := func(dsn string) (driver.Connector, error) { return pq.NewConnector(dsn) }
	cases := []struct {
		name      string
		connector func(dsn string) (driver.Connector, error)
		opts      []pool.Option
		pings     int64
	}{
		{name: "pgx", connector: onPgx(), pings: 1},
		{name: "pgx that does not ping", connector: onPgx(neverPing), pings: 1},
		{name: "lib/pq", connector: onPq, pings: 1},
		{name: "lib/pq with checks off", connector: onPq, opts: []pool.Option{pool.WithCheckAfter(0)}},
	}

	target := newTarget(t, "pgx")
	links, dbs := make([]*servers.Link, len(cases)), make([]*sql.DB, len(cases))
	for i, c := range cases {
		links[i] = servers.NewLink(t, target.server.Addr(), 0)
		inner, err := c.connector(target.withAddr(links[i].Addr()).dsn)
		require.NoError(t, err)
		dbs[i] = sql.OpenDB(pool.NewConnector(inner, c.opts...))
		defer dbs[i].Close()
	}
	roundTrips := func(i int) int64 {
		before := links[i].RoundTrips()
		_, err := dbs[i].Exec("select 1")
		require.NoError(t, err)
		return links[i].RoundTrips() - before
	}
	for i := range cases {
		for range 3 {
			roundTrips(i)
		}
	}
	for range 2 {
		time.Sleep(idlePeriod)
		for i, c := range cases {
			assert.Equal(t, c.pings+1, roundTrips(i), c.name)
		}
	}
}
