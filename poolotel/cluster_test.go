package poolotel_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"

	"github.com/pool/pool/internal/testutil/adaptertest"
	"github.com/pool/pool/poolotel"
)

func TestClusterInstrumentsFollowLagAndPromotionUntilClose(t *testing.T) {
	const role, lag, available = "sql.pool.cluster.member.role/", "sql.pool.cluster.member.lag",
		"sql.pool.cluster.member.available"
	synctest.Test(t, func(t *testing.T) {
		f := adaptertest.NewClusterFixture(t, "a", "b", "c")
		sdk := newSDK()
		_, err := poolotel.RegisterCluster(sdk, f.Connector, "main", attribute.String("db.namespace", "shop"))
		require.NoError(t, err)
		collectMember := func(name string) map[string]float64 {
			return sdk.collectPoints(t, "sql.pool.cluster.member.name", name)
		}
		f.PauseReplayFor(t, 2, 20*time.Second)
		assert.Equal(t, map[string]float64{
			role + "primary": 1, role + "replica": 0, role + "unavailable": 0, lag: 0, available: 1,
		}, collectMember("a"))
		assert.Subset(t, collectMember("c"), map[string]float64{role + "replica": 1, available: 0})
		assert.InDelta(t, 20, collectMember("c")[lag], 1)
		assert.Contains(t, sdk.collectPoints(t, "sql.pool.cluster.name", "main"), available)
		assert.Contains(t, sdk.collectPoints(t, "db.namespace", "shop"), available)

		f.Hosts[0].Crash()
		f.Hosts[1].Promote()
		synctest.Sleep(3 * time.Second)
		assert.Equal(t, map[string]float64{
			role + "primary": 0, role + "replica": 0, role + "unavailable": 1, available: 0,
		}, collectMember("a"))
		assert.Subset(t, collectMember("b"), map[string]float64{role + "primary": 1, available: 1})

		require.NoError(t, f.Connector.Close())
		assert.Empty(t, collectMember("b"))
	})
}

func TestRegisterClusterRejectsNilArguments(t *testing.T) {
	_, err := poolotel.RegisterCluster(newSDK(), nil, "main")
	assert.ErrorContains(t, err, "the cluster is nil")
	_, err = poolotel.RegisterCluster(nil, adaptertest.NewClusterFixture(t, "a").Connector, "main")
	assert.ErrorContains(t, err, "the meter provider is nil")
}
