// Package poolhttp serves a readiness probe and a debug page for connection pools.
//
// It imports only the standard library, and registers no handler by itself. Both
// handlers identify a pool by its [pool.WithName] name, or else by its position in
// the argument list.
package poolhttp

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/inspect"
)

// healthCheckTimeout bounds CheckHealth, so that an unresponsive server produces a
// response. A slower dial continues in the pool, and a later check succeeds.
const healthCheckTimeout = 3 * time.Second

var errNilConnector = errors.New("poolhttp: the connector is nil")

// namedPool is a constructor's argument, with a name that is unique in its handler.
type namedPool struct {
	name      string
	connector *pool.Connector // may be nil
}

func assignNames(connectors []*pool.Connector) []namedPool {
	pools := make([]namedPool, len(connectors))
	isUsed := map[string]bool{}
	for i, connector := range connectors {
		var name string
		if connector != nil {
			name = inspect.Describe(connector).Name
		}
		if name == "" {
			name = fmt.Sprintf("pool %d", i+1)
		}
		for isUsed[name] {
			name = fmt.Sprintf("%s (%d)", name, i+1)
		}
		isUsed[name] = true
		pools[i] = namedPool{name, connector}
	}
	return pools
}

func (p namedPool) checkHealth(ctx context.Context) error {
	if p.connector == nil {
		return errNilConnector
	}
	ctx, cancel := context.WithTimeout(ctx, healthCheckTimeout)
	defer cancel()
	return p.connector.CheckHealth(ctx)
}

func setContentHeaders(w http.ResponseWriter, contentType string) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
}
