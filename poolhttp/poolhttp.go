// Package poolhttp serves a readiness probe and a debug page for connection pools and clusters.
//
// It depends only on the standard library, and registers no handler by itself. The
// handlers identify a pool by its [pool.WithName] name, or else by its position in
// the argument list. They identify a cluster by its position.
package poolhttp

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/inspect"
	"github.com/pool/pool/poolcluster"
)

// healthCheckTimeout bounds CheckHealth, so that an unresponsive server produces a
// response. A slower dial continues in the pool, and a later check succeeds.
const healthCheckTimeout = 3 * time.Second

var errNilConnector = errors.New("poolhttp: the connector is nil")

type connector interface {
	*pool.Connector | *poolcluster.Connector
	CheckHealth(context.Context) error
}

// target is a constructor's argument, with a name that is unique in its handler.
type target[C connector] struct {
	name      string
	connector C // may be nil
}

type (
	namedPool    = target[*pool.Connector]
	namedCluster = target[*poolcluster.Connector]
)

func (t target[C]) checkHealth(ctx context.Context) error {
	if t.connector == nil {
		return errNilConnector
	}
	ctx, cancel := context.WithTimeout(ctx, healthCheckTimeout)
	defer cancel()
	return t.connector.CheckHealth(ctx)
}

func namePools(connectors []*pool.Connector) (pools []namedPool) {
	for i, connector := range connectors {
		var name string
		if connector != nil {
			name = inspect.Describe(connector).Name
		}
		if name == "" {
			name = fmt.Sprintf("pool %d", i+1)
		}
		pools = appendPool(pools, name, connector)
	}
	return pools
}

// appendPool adds the pool's position to a name that is in use.
func appendPool(pools []namedPool, name string, connector *pool.Connector) []namedPool {
	for slices.ContainsFunc(pools, func(p namedPool) bool { return p.name == name }) {
		name = fmt.Sprintf("%s (%d)", name, len(pools)+1)
	}
	return append(pools, namedPool{name, connector})
}

func nameClusters(connectors []*poolcluster.Connector) (clusters []namedCluster) {
	for i, connector := range connectors {
		clusters = append(clusters, namedCluster{fmt.Sprintf("cluster %d", i+1), connector})
	}
	return clusters
}

func setContentHeaders(w http.ResponseWriter, contentType string) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
}
