package poolhttp

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/pool/pool"
	"github.com/pool/pool/poolcluster"
)

// NewReadinessHandler returns a handler that calls [pool.Connector.CheckHealth] on
// all connectors concurrently, with a timeout of 3 seconds. It responds with 200 if
// all succeed or there are none, and otherwise with 503. A nil connector fails.
//
// The body of a 503 names each failing pool with a fixed reason. It never contains
// an error's text, a DSN or SQL.
//
// Do not use it as a liveness probe: a restart does not fix a database outage.
func NewReadinessHandler(connectors ...*pool.Connector) http.Handler {
	return newReadinessHandler(namePools(connectors), getPoolReason)
}

// NewClusterReadinessHandler is [NewReadinessHandler] for clusters. A cluster is ready if it has a primary
// whose pool is healthy. Its replicas do not affect the result, because the primary serves their reads.
func NewClusterReadinessHandler(clusters ...*poolcluster.Connector) http.Handler {
	return newReadinessHandler(nameClusters(clusters), getClusterReason)
}

// newReadinessHandler shows the result of getReason in place of an error's text, because a driver's error
// can name the host, the user and the database.
func newReadinessHandler[C connector](targets []target[C], getReason func(C, error) string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		failures := make([]string, len(targets))
		var checks sync.WaitGroup
		for i, t := range targets {
			checks.Go(func() {
				if err := t.checkHealth(r.Context()); err != nil {
					failures[i] = fmt.Sprintf("%s: not ready: %s\n", t.name, getReason(t.connector, err))
				}
			})
		}
		checks.Wait()

		status, body := http.StatusServiceUnavailable, strings.Join(failures, "")
		if body == "" {
			status, body = http.StatusOK, "ready\n"
		}
		setContentHeaders(w, "text/plain; charset=utf-8")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body) // It fails only if the client has disconnected.
	})
}

func getPoolReason(connector *pool.Connector, err error) string {
	switch {
	case connector == nil:
		return "the connector is nil"
	case errors.Is(err, pool.ErrClosed):
		return "the pool is closed"
	case connector.Stats().DialError != nil:
		return "cannot connect to the database"
	}
	return "the health check failed"
}

func getClusterReason(cluster *poolcluster.Connector, err error) string {
	switch {
	case cluster == nil:
		return "the connector is nil"
	case errors.Is(err, poolcluster.ErrNoPrimary):
		return "there is no primary"
	case errors.Is(err, pool.ErrClosed):
		return "the cluster is closed"
	}
	return "the health check failed"
}
