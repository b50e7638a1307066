package poolhttp

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/pool/pool"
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
	pools := assignNames(connectors)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		failures := make([]string, len(pools))
		var checks sync.WaitGroup
		for i, p := range pools {
			checks.Go(func() {
				if err := p.checkHealth(r.Context()); err != nil {
					failures[i] = fmt.Sprintf("%s: not ready: %s\n", p.name, getPublicReason(p, err))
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

// getPublicReason omits the text of err, because a driver's error can name the
// host, the user and the database.
func getPublicReason(p namedPool, err error) string {
	switch {
	case p.connector == nil:
		return "the connector is nil"
	case errors.Is(err, pool.ErrClosed):
		return "the pool is closed"
	case p.connector.Stats().DialError != nil:
		return "cannot connect to the database"
	}
	return "the health check failed"
}
