package poolcluster_test

import (
	"context"
	"database/sql"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/testutil/oracletest"
	"github.com/pool/pool/poolcluster"
)

// These tests run the real go-ora client against a fake server. They cannot show what Oracle would reply.

const oracleTestTimeout = 20 * time.Second

type oracleHost struct {
	*oracletest.Server
	role atomic.Value // string
}

func startOracleHost(t *testing.T, name, role string) *oracleHost {
	h := &oracleHost{Server: oracletest.Start(t)}
	h.role.Store(role)
	h.Handle("'DATABASE_ROLE'", func(oracletest.Statement) oracletest.Result {
		return oracletest.OneValue(oracletest.Text(h.role.Load().(string)))
	})
	h.Handle("'SERVER_HOST'", func(oracletest.Statement) oracletest.Result {
		return oracletest.OneValue(oracletest.Text(name))
	})
	return h
}

func openOracleCluster(t *testing.T, maxLag time.Duration, hosts ...*oracleHost) (*poolcluster.Connector, *sql.DB) {
	var members []*pool.Connector
	for _, h := range hosts {
		inner := oracletest.NewConnector(h.URL())
		members = append(members, pool.NewConnector(inner, pool.WithLogger(slog.New(slog.DiscardHandler))))
	}
	cluster := poolcluster.NewConnector(members, poolcluster.WithMaxLag(maxLag), poolcluster.WithPollInterval(20*ms))
	db := sql.OpenDB(cluster)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	require.NoError(t, cluster.WaitReady(t.Context()))
	return cluster, db
}

func readOracleHost(ctx context.Context, db *sql.DB) (name string) {
	const query = "select sys_context('USERENV', 'SERVER_HOST') from dual"
	if err := db.QueryRowContext(ctx, query).Scan(&name); err != nil {
		return err.Error()
	}
	return name
}

func TestOracleRolesRouteCallsAndFollowSwitchover(t *testing.T) {
	a, b := startOracleHost(t, "a", "PRIMARY"), startOracleHost(t, "b", "PHYSICAL STANDBY")
	cluster, db := openOracleCluster(t, -1, a, b, startOracleHost(t, "c", "SNAPSHOT STANDBY"))
	assert.Equal(t, "a", readOracleHost(unmarked, db))
	assert.Equal(t, "b", readOracleHost(readOnly, db))
	assert.Equal(t, "a", readOracleHost(poolcluster.ReadAfter(unmarked, time.Time{}), db))
	assert.ErrorContains(t, cluster.Members()[2].Err, `the database role "SNAPSHOT STANDBY" is neither`)

	a.role.Store("PHYSICAL STANDBY")
	b.role.Store("PRIMARY")
	assert.Eventually(t, func() bool {
		return readOracleHost(unmarked, db) == "b" && readOracleHost(readOnly, db) == "a"
	}, oracleTestTimeout, 10*ms)
}

func TestOracleStandbyServesNothingUnderMaxLag(t *testing.T) {
	a, b := startOracleHost(t, "a", "PRIMARY"), startOracleHost(t, "b", "PHYSICAL STANDBY")
	cluster, db := openOracleCluster(t, maxLag, a, b)
	assert.Equal(t, "a", readOracleHost(readOnly, db))
	assert.ErrorContains(t, cluster.Members()[1].Err, "set WithMaxLag(-1)")
}

func TestOraclePollsDoNotLockTheAccount(t *testing.T) {
	a, b := startOracleHost(t, "a", "PRIMARY"), startOracleHost(t, "b", "PHYSICAL STANDBY")
	b.SetPassword("other")
	startedAt := time.Now()
	cluster, db := openOracleCluster(t, -1, a, b)
	for range 50 {
		assert.Equal(t, "a", readOracleHost(readOnly, db))
		time.Sleep(10 * ms)
	}
	// The backoff starts at a second, where polls alone would log in 50 times.
	assert.LessOrEqual(t, b.Counts().Logins, 1+int(time.Since(startedAt)/time.Second))
	assert.ErrorContains(t, cluster.Members()[1].Err, "ORA-01017")

	require.NoError(t, cluster.Members()[1].Pool.RotateConnector(unmarked,
		oracletest.NewConnector(b.URLWithPassword("other"))))
	assert.Eventually(t, func() bool { return readOracleHost(readOnly, db) == "b" }, oracleTestTimeout, 10*ms)
}
