package poolprom

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/membername"
	"github.com/pool/pool/poolcluster"
)

// NewClusterCollector returns a collector of each member's role, lag and availability. Its series have name
// as their db_cluster label, and the member's [pool.WithName] name, or else "members[i]", as their member
// label. They end when the cluster is closed. A nil cluster is reported by Register.
//
// Give each member [WithMetrics] too, for the metrics of its pool.
func NewClusterCollector(cluster *poolcluster.Connector, name string) prometheus.Collector {
	if cluster == nil {
		return prometheus.CollectorFunc(func(ch chan<- prometheus.Metric) {
			err := errors.New("poolprom: the cluster is nil")
			ch <- prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), err)
		})
	}
	labels := prometheus.Labels{"db_cluster": name}
	return &clusterCollector{
		cluster:     cluster,
		memberNames: membername.List(cluster),
		role: prometheus.NewDesc("sql_pool_cluster_member_role",
			"1 for the member's current role, and 0 for the others.", []string{"member", "role"}, labels),
		lag: prometheus.NewDesc("sql_pool_cluster_member_lag_seconds",
			"An upper bound on the member's replication lag; absent while that is unknown.",
			[]string{"member"}, labels),
		available: prometheus.NewDesc("sql_pool_cluster_member_available",
			"1 if the member may serve calls, otherwise 0.", []string{"member"}, labels),
	}
}

type clusterCollector struct {
	cluster              *poolcluster.Connector
	memberNames          []string
	role, lag, available *prometheus.Desc
}

func (c *clusterCollector) Describe(ch chan<- *prometheus.Desc) {
	ch <- c.role
	ch <- c.lag
	ch <- c.available
}

func (c *clusterCollector) Collect(ch chan<- prometheus.Metric) {
	roles := []poolcluster.Role{poolcluster.RolePrimary, poolcluster.RoleReplica, poolcluster.RoleUnavailable}
	for i, member := range c.cluster.Members() {
		if errors.Is(member.Err, pool.ErrClosed) {
			continue // A cluster that was closed on purpose must not fire the alerts.
		}
		name := c.memberNames[i]
		for _, role := range roles {
			ch <- newSample(c.role, prometheus.GaugeValue, encodeBool(role == member.Role), name, role.String())
		}
		if member.Lag >= 0 {
			ch <- newSample(c.lag, prometheus.GaugeValue, member.Lag.Seconds(), name)
		}
		ch <- newSample(c.available, prometheus.GaugeValue, encodeBool(member.Err == nil), name)
	}
}
