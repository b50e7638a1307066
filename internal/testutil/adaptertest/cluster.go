package adaptertest

import (
	"database/sql"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/testutil/fakecluster"
	"github.com/pool/pool/poolcluster"
)

// ClusterFixture is a cluster with its fake hosts and its sql.DB.
type ClusterFixture struct {
	Hosts     []*fakecluster.Host // the first is the primary
	Connector *poolcluster.Connector
	DB        *sql.DB
}

// NewClusterFixture returns a cluster with one member for each name. It logs nothing, and is closed when the
// test ends.
func NewClusterFixture(t testing.TB, names ...string) ClusterFixture {
	hosts := fakecluster.New(len(names)).Hosts
	var members []*pool.Connector
	for i, name := range names {
		opts := []pool.Option{
			pool.WithDriverName("postgres"), pool.WithLogger(slog.New(slog.DiscardHandler)),
		}
		if name != "" {
			opts = append(opts, pool.WithName(name))
		}
		members = append(members, pool.NewConnector(hosts[i], opts...))
	}
	connector := poolcluster.NewConnector(members)
	db := sql.OpenDB(connector)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	return ClusterFixture{hosts, connector, db}
}

// PauseReplayFor needs a synctest bubble. It returns once the replica at index lags by about lag, and leaves
// its replay paused.
func (f ClusterFixture) PauseReplayFor(t *testing.T, index int, lag time.Duration) {
	synctest.Sleep(2 * time.Second) // The first polls measure the lag.
	f.Hosts[index].SetPaused(true)
	_, err := f.DB.ExecContext(t.Context(), fakecluster.Insert, 1)
	require.NoError(t, err)
	synctest.Sleep(lag)
}
