package main

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/pool/pool"
	"github.com/pool/pool/poolhttp"
	"github.com/pool/pool/poolprom"
)

const (
	poolName  = "employees"
	debugPath = "/debug/pool"
)

type service struct {
	db             *sql.DB
	connector      *pool.Connector
	registry       *prometheus.Registry
	reportInterval time.Duration
	dsnFile        string        // empty disables rotation
	leakDuration   time.Duration // 0 disables GET /leak
}

// newService opens the pool. It fails on an invalid option or an unreachable database.
func newService(ctx context.Context, inner driver.Connector) (*service, error) {
	registry := prometheus.NewRegistry()
	connector := pool.NewConnector(inner,
		pool.WithName(poolName),
		pool.WithMaxSize(10),
		pool.WithIdleTimeout(5*time.Minute),
		pool.WithMaxWait(500*time.Millisecond),
		pool.WithLeakThreshold(time.Minute),
		pool.WithEnv("EMPLOYEES"),
		poolprom.WithMetrics(registry, poolName),
	)
	if err := connector.WaitReady(ctx); err != nil {
		return nil, errors.Join(err, connector.Close())
	}
	db := sql.OpenDB(connector)
	return &service{db: db, connector: connector, registry: registry, reportInterval: time.Minute}, nil
}

func (s *service) newPublicHandler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /employees", newJSONHandler(s.listEmployees))
	mux.Handle("GET /employees/{id}", newJSONHandler(s.getEmployee))
	mux.Handle("GET /ready", poolhttp.NewReadinessHandler(s.connector))
	mux.Handle("GET /metrics", promhttp.HandlerFor(s.registry, promhttp.HandlerOpts{}))
	if s.leakDuration > 0 {
		mux.Handle("GET /leak", newJSONHandler(s.getFirstEmployee))
	}
	return mux
}

func (s *service) newDebugHandler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET "+debugPath, poolhttp.NewDebugHandler(s.connector))
	mux.Handle("GET /{$}", http.RedirectHandler(debugPath, http.StatusFound))
	return mux
}

// shutDownPool waits until every connection has been returned and closed.
func (s *service) shutDownPool(ctx context.Context) error {
	return errors.Join(s.connector.Shutdown(ctx), s.db.Close())
}
