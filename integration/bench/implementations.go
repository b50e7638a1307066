package main

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/lib/pq"
	"modernc.org/sqlite"

	"github.com/pool/pool"
	"github.com/pool/pool/integration/internal/servers"
	"github.com/pool/pool/internal/testutil/nopdriver"
)

// The names of the measured implementations.
const (
	poolName     = "pool"
	baselineName = "database/sql"
	pgxpoolName  = "pgxpool"
	controlName  = "minimal pool"
)

var (
	allImplementations = []string{poolName, baselineName, pgxpoolName}
	poolAndBaseline    = []string{poolName, baselineName}
)

// buildCandidates returns one candidate for each implementation, all measured by prepare.
func buildCandidates(implementations []string, prepare func(*fixture, string) func() sample) []candidate {
	var candidates []candidate
	for _, name := range implementations {
		candidates = append(candidates, candidate{name, func(f *fixture) func() sample { return prepare(f, name) }})
	}
	return candidates
}

// buildRoundCandidates is buildCandidates for a measure that opens its implementation again in every round.
func buildRoundCandidates(implementations []string, measure func(*fixture, string) sample) []candidate {
	return buildCandidates(implementations, func(f *fixture, implementation string) func() sample {
		return func() sample {
			defer f.closeScenario()
			return measure(f, implementation)
		}
	})
}

// config holds the settings that every implementation in a scenario receives.
type config struct {
	driver           string        // pgx unless set
	login            servers.Login // the administrator unless set
	maxSize          int           // 0 selects the defaults of the pool and of database/sql
	minSize          int
	maxLifetime      time.Duration // 0 selects each implementation's default
	dialDelay        time.Duration // added to each of pgx's dials
	roundTrip        time.Duration // latency of a servers.Link to the server; 0 connects directly
	isWrapped        bool          // beneath a wrapper that hides IsValid
	inner            driver.Connector
	opts             []pool.Option         // for the pool only
	configurePgxpool func(*pgxpool.Config) // for pgxpool
}

var (
	pgxConfig    = config{driver: "pgx", maxSize: 16}
	pqConfig     = config{driver: "lib/pq", maxSize: 16}
	mySQLConfig  = config{driver: "MySQL", maxSize: 16}
	sqliteConfig = config{driver: "SQLite", maxSize: 16}
	noOpConfig   = config{driver: "no-op", maxSize: 16}
)

func (cfg config) withOptions(opts ...pool.Option) config {
	cfg.opts = opts
	return cfg
}

func (cfg config) withWrapper() config {
	cfg.isWrapped = true
	return cfg
}

func (cfg config) withLink() config {
	cfg.roundTrip = ms
	return cfg
}

func (cfg config) listImplementations() []string {
	if cfg.driver == pgxConfig.driver && !cfg.isWrapped {
		return allImplementations
	}
	return poolAndBaseline
}

// database is an open sql.DB on one implementation.
type database struct {
	*sql.DB
	dials atomic.Int64 // pgx only
	link  *servers.Link
	pool  *pool.Connector // nil for the other implementations
}

func (f *fixture) open(implementation string, cfg config) *database {
	db := &database{}
	switch implementation {
	case poolName:
		opts := []pool.Option{pool.WithMinSize(cfg.minSize), pool.WithLogger(slog.New(slog.DiscardHandler))}
		if cfg.maxSize > 0 {
			opts = append(opts, pool.WithMaxSize(cfg.maxSize))
		}
		if cfg.maxLifetime > 0 {
			opts = append(opts, pool.WithMaxLifetime(cfg.maxLifetime))
		}
		connector := pool.NewConnector(f.newConnector(cfg, db), append(opts, cfg.opts...)...)
		f.closeAfterScenario(connector)
		db.pool = connector
		db.DB = cfg.openDB(connector)
	case baselineName:
		db.DB = cfg.openDB(f.newConnector(cfg, db))
		if cfg.maxSize > 0 {
			db.SetMaxOpenConns(cfg.maxSize)
			db.SetMaxIdleConns(cfg.maxSize)
		}
		db.SetConnMaxLifetime(cfg.maxLifetime)
	case controlName:
		db.DB = cfg.openDB(newControlPool(f.newConnector(cfg, db), cfg.maxSize))
	case pgxpoolName:
		db.DB = stdlib.OpenDBFromPool(f.openPgxpool(cfg, db))
	}
	f.closeAfterScenario(db)
	return db
}

func (cfg config) openDB(connector driver.Connector) *sql.DB {
	if cfg.isWrapped {
		connector = wrapper{connector}
	}
	return sql.OpenDB(connector)
}

func (f *fixture) openPgxpool(cfg config, db *database) *pgxpool.Pool {
	poolConfig := mustSucceed(pgxpool.ParseConfig(f.postgres().DSN()))
	poolConfig.ConnConfig = f.buildPgxConfig(cfg, db)
	poolConfig.MaxConns, poolConfig.MinConns = int32(cfg.maxSize), int32(cfg.minSize)
	if cfg.maxLifetime > 0 {
		// pgxpool's MaxConnLifetimeJitter has a resolution of one second, too coarse for these lifetimes.
		poolConfig.MaxConnLifetime, poolConfig.HealthCheckPeriod = cfg.maxLifetime, cfg.maxLifetime/10
	}
	if cfg.configurePgxpool != nil {
		cfg.configurePgxpool(poolConfig)
	}
	p := mustSucceed(pgxpool.NewWithConfig(context.Background(), poolConfig))
	f.scenarioCleanups = append(f.scenarioCleanups, p.Close)
	return p
}

func (f *fixture) newConnector(cfg config, db *database) driver.Connector {
	switch {
	case cfg.inner != nil:
		return cfg.inner
	case cfg.driver == pqConfig.driver:
		return mustSucceed(pq.NewConnector(f.buildDSN(f.postgres(), cfg, db)))
	case cfg.driver == mySQLConfig.driver:
		return mustSucceed(mysql.NewConnector(mustSucceed(mysql.ParseDSN(f.buildDSN(f.mySQL(), cfg, db)))))
	case cfg.driver == sqliteConfig.driver:
		// With the default cache_size the table does not fit, and connections get unequal shares of the cache.
		return mustSucceed(sqlite.NewConnector(f.sqlite() + "?_pragma=cache_size(-32000)"))
	case cfg.driver == noOpConfig.driver:
		return nopdriver.Connector{}
	}
	return stdlib.GetConnector(*f.buildPgxConfig(cfg, db))
}

// buildDSN starts a separate link for each database, so that db.link counts only its round trips.
func (f *fixture) buildDSN(server *servers.Server, cfg config, db *database) string {
	if cfg.roundTrip == 0 {
		return server.DSNFor(cfg.login)
	}
	db.link = mustSucceed(servers.StartLink(server.Addr(), cfg.roundTrip))
	f.scenarioCleanups = append(f.scenarioCleanups, db.link.Close)
	cfg.login.Addr = db.link.Addr()
	return server.DSNFor(cfg.login)
}

func (f *fixture) buildPgxConfig(cfg config, db *database) *pgx.ConnConfig {
	connConfig := mustSucceed(pgx.ParseConfig(f.buildDSN(f.postgres(), cfg, db)))
	dial := connConfig.DialFunc
	connConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		db.dials.Add(1)
		if err := sleepWithContext(ctx, cfg.dialDelay); err != nil {
			return nil, err
		}
		return dial(ctx, network, addr)
	}
	return connConfig
}

func sleepWithContext(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
