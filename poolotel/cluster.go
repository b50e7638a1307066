package poolotel

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/membername"
	"github.com/pool/pool/poolcluster"
)

const (
	clusterNameKey = attribute.Key("sql.pool.cluster.name")
	memberNameKey  = attribute.Key("sql.pool.cluster.member.name")
	roleKey        = attribute.Key("sql.pool.cluster.role")
)

// RegisterCluster reports each member's role, lag and availability to provider, until the cluster is closed
// or the result is unregistered. Each point has attrs, name as its sql.pool.cluster.name, and the member's
// [pool.WithName] name, or else "members[i]", as its sql.pool.cluster.member.name.
//
// Give each member [WithMetrics] too, for the metrics of its pool.
func RegisterCluster(
	provider metric.MeterProvider, cluster *poolcluster.Connector, name string, attrs ...attribute.KeyValue,
) (metric.Registration, error) {
	if provider == nil {
		return nil, errNilProvider
	}
	if cluster == nil {
		return nil, errors.New("poolotel: the cluster is nil")
	}
	registration, err := observeMembers(newInstruments(provider), cluster,
		slices.Concat(attrs, []attribute.KeyValue{clusterNameKey.String(name)}))
	if err != nil {
		return nil, fmt.Errorf("poolotel: %w", err)
	}
	return registration, nil
}

func observeMembers(
	in *instruments, cluster *poolcluster.Connector, attrs []attribute.KeyValue,
) (metric.Registration, error) {
	hasRole := in.newUpDownCounter("sql.pool.cluster.member.role", "{member}",
		"1 for the member's current role, and 0 for the others.")
	lag := in.newGauge("sql.pool.cluster.member.lag", "s",
		"An upper bound on the member's replication lag; absent while that is unknown.")
	available := in.newUpDownCounter("sql.pool.cluster.member.available", "{member}",
		"1 if the member may serve calls, otherwise 0.")

	roles := []poolcluster.Role{poolcluster.RolePrimary, poolcluster.RoleReplica, poolcluster.RoleUnavailable}
	names := membername.List(cluster)
	return in.registerCallback(func(_ context.Context, o metric.Observer) error {
		for i, member := range cluster.Members() {
			if errors.Is(member.Err, pool.ErrClosed) {
				continue
			}
			name := memberNameKey.String(names[i])
			for _, role := range roles {
				roleAttrs := withAttributes(attrs, name, roleKey.String(role.String()))
				o.ObserveInt64(hasRole, encodeBool(role == member.Role), roleAttrs)
			}
			if member.Lag >= 0 {
				o.ObserveFloat64(lag, member.Lag.Seconds(), withAttributes(attrs, name))
			}
			o.ObserveInt64(available, encodeBool(member.Err == nil), withAttributes(attrs, name))
		}
		return nil
	})
}
