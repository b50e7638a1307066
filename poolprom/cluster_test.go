package poolprom_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool/internal/testutil/adaptertest"
	"github.com/pool/pool/poolprom"
)

func TestClusterSeriesFollowLagAndPromotionUntilClose(t *testing.T) {
	const role, lag, available = "sql_pool_cluster_member_role/", "sql_pool_cluster_member_lag_seconds/",
		"sql_pool_cluster_member_available/"
	synctest.Test(t, func(t *testing.T) {
		f := adaptertest.NewClusterFixture(t, "db", "db", "")
		reg := prometheus.NewPedanticRegistry()
		collector := poolprom.NewClusterCollector(f.Connector, "main")
		require.NoError(t, reg.Register(collector))
		f.PauseReplayFor(t, 2, 20*time.Second)
		samples := gatherSamples(t, reg, "main")
		assert.Subset(t, samples, map[string]float64{
			role + "db/primary": 1, role + "db/replica": 0, role + "db/unavailable": 0,
			role + "db[1]/replica": 1, role + "members[2]/replica": 1, lag + "db": 0,
			available + "db": 1, available + "db[1]": 1, available + "members[2]": 0,
		})
		assert.LessOrEqual(t, samples[lag+"db[1]"], 1.0)
		assert.InDelta(t, 20, samples[lag+"members[2]"], 1)
		problems, err := testutil.GatherAndLint(reg)
		require.NoError(t, err)
		assert.Empty(t, problems)

		f.Hosts[0].Crash()
		f.Hosts[1].Promote()
		synctest.Sleep(3 * time.Second)
		samples = gatherSamples(t, reg, "main")
		assert.Subset(t, samples, map[string]float64{
			role + "db/primary": 0, role + "db/unavailable": 1, available + "db": 0, role + "db[1]/primary": 1,
		})
		assert.NotContains(t, samples, lag+"db")

		require.NoError(t, f.Connector.Close())
		assert.Empty(t, gatherSamples(t, reg, "main"))
		assert.True(t, reg.Unregister(collector))
	})
}

func TestNilClusterIsReportedByRegister(t *testing.T) {
	err := prometheus.NewRegistry().Register(poolprom.NewClusterCollector(nil, "main"))
	assert.ErrorContains(t, err, "the cluster is nil")
}
