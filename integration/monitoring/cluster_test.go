package monitoring

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/integration/internal/servers"
	"github.com/pool/pool/internal/testutil/adaptertest"
	"github.com/pool/pool/poolcluster"
	"github.com/pool/pool/poolhttp"
	"github.com/pool/pool/poolprom"
)

// getClusterMetrics returns the response to a scrape of a cluster with a primary.
func getClusterMetrics(t *testing.T) string {
	cluster := adaptertest.NewClusterFixture(t, "a", "b").Connector
	require.NoError(t, cluster.WaitReady(t.Context()))
	registry := prometheus.NewRegistry()
	require.NoError(t, registry.Register(poolprom.NewClusterCollector(cluster, "orders")))
	body, err := getBody(startHTTPServer(t, promhttp.HandlerFor(registry, promhttp.HandlerOpts{})))
	require.NoError(t, err)
	return string(body)
}

func TestClusterPageFollowsLagAndPromotionOnPostgres(t *testing.T) {
	set := servers.NewPostgresReplicaSet(t, 2)
	var members []*pool.Connector
	for i, name := range []string{"db-a", "db-b", "db-c"} {
		member, err := pool.OpenConnector("pgx", set.DSN(i),
			pool.WithName(name), pool.WithLogger(slog.New(slog.DiscardHandler)))
		require.NoError(t, err)
		members = append(members, member)
	}
	cluster := poolcluster.NewConnector(members)
	db := sql.OpenDB(cluster)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	readinessURL := startHTTPServer(t, poolhttp.NewClusterReadinessHandler(cluster))
	assertReadiness := func(expected string) {
		t.Helper()
		body, err := getBody(readinessURL)
		require.NoError(t, err)
		assert.Equal(t, expected, string(body))
	}

	b := openPage(t, startHTTPServer(t, poolhttp.NewClusterDebugHandler(cluster)))
	b.waitForText(".cluster .status", "^Healthy$")
	assert.Equal(t, []string{"cluster 1", "db-a", "db-b", "db-c"}, b.getTexts(".name"))
	assert.Equal(t, []string{"primary", "replica", "replica"}, b.getTexts(".role"))
	assertReadiness("ready\n")

	require.NoError(t, set.Hosts[2].PauseReplay())
	_, err := db.ExecContext(t.Context(), "create table orders (id int)")
	require.NoError(t, err)
	b.waitForText(".member.warning .detail", "^Serves no calls: its lag of .* exceeds the max lag")
	b.waitForText(".member.warning .lag", `^≤ \d[\d.]*s$`)
	for _, ctx := range []context.Context{t.Context(), poolcluster.ReadOnly(t.Context())} {
		for range 3 {
			require.NoError(t, db.PingContext(ctx))
		}
	}
	// On a busy machine db-b can miss a poll, and the primary then serves its reads.
	primaryShare := 100 * float64(members[0].Stats().Borrows) / 7 // The seventh borrow created the table.
	b.waitForTexts(".share", fmt.Sprintf("%.0f%%", primaryShare), fmt.Sprintf("%.0f%%", 100-primaryShare), "0%")
	b.saveScreenshot("cluster-lag")

	require.NoError(t, set.Hosts[2].ResumeReplay())
	b.waitForText(".cluster .status", "^Healthy$")
	set.Hosts[0].Crash()
	b.waitForText(".cluster .reason", "^There is no primary")
	b.waitForText(".member .detail", "connection refused")
	assertReadiness("cluster 1: not ready: there is no primary\n")
	b.setDisplay("dark", 360, 900)
	assert.Empty(t, b.listOverflowingElements())
	b.saveScreenshot("cluster-no-primary")

	require.NoError(t, set.Hosts[1].Promote())
	require.NoError(t, set.Hosts[2].Follow(set.Hosts[1]))
	b.waitForTexts(".role", "unavailable", "primary", "replica")
	b.waitForText(".cluster .reason", `^Member db-a serves no calls\.$`)
	assert.Contains(t, b.evaluateScript[string]("document.title"), "[degraded]")
	assertReadiness("ready\n")
	b.assertConsoleIsEmpty()
}
