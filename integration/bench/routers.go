package main

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"golang.yandex/hasql"
	"golang.yandex/hasql/checkers"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
	"gorm.io/plugin/dbresolver"

	"github.com/pool/pool"
	"github.com/pool/pool/poolcluster"
)

// The names of the alternatives to poolcluster.
const (
	roundRobinName = "round-robin"
	dbresolverName = "dbresolver"
	hasqlName      = "hasql"
)

const (
	hostPoolSize = 16
	// hasqlInterval replaces hasql's default of 5 s with poolcluster's.
	hasqlInterval = 500 * ms
)

// queryFunc runs a query that returns one row, and scans it into dest.
type queryFunc func(ctx context.Context, query string, dest ...any) error

// router is one implementation's way to reach the primary, and to reach a replica.
type router struct{ write, read queryFunc }

func newQueryFunc(db *sql.DB) queryFunc {
	return func(ctx context.Context, query string, dest ...any) error {
		return db.QueryRowContext(ctx, query).Scan(dest...)
	}
}

// openRouter opens an implementation on the hosts at dsns, of which the first is the primary.
func (f *fixture) openRouter(implementation string, dsns []string) router {
	if implementation == poolName {
		return f.openCluster(dsns)
	}
	var dbs []*sql.DB
	for _, dsn := range dsns {
		db := mustSucceed(sql.Open("pgx", dsn))
		db.SetMaxOpenConns(hostPoolSize)
		db.SetMaxIdleConns(hostPoolSize)
		f.closeAfterScenario(db)
		dbs = append(dbs, db)
	}
	switch implementation {
	case dbresolverName:
		return newDBResolverRouter(dbs)
	case hasqlName:
		return f.openHasql(dbs)
	}
	return newRoundRobinRouter(dbs)
}

func newHostPool(dsn string) *pool.Connector {
	inner := stdlib.GetConnector(*mustSucceed(pgx.ParseConfig(dsn)))
	return pool.NewConnector(inner, pool.WithMaxSize(hostPoolSize), pool.WithLogger(slog.New(slog.DiscardHandler)))
}

func (f *fixture) openCluster(dsns []string) router {
	var members []*pool.Connector
	for _, dsn := range dsns {
		members = append(members, newHostPool(dsn))
	}
	cluster := poolcluster.NewConnector(members)
	db := sql.OpenDB(cluster)
	f.closeAfterScenario(db)
	panicOnError(cluster.WaitReady(context.Background()))
	run := newQueryFunc(db)
	return router{write: run, read: func(ctx context.Context, query string, dest ...any) error {
		return run(poolcluster.ReadOnly(ctx), query, dest...)
	}}
}

func newRoundRobinRouter(dbs []*sql.DB) router {
	var readCount atomic.Int64
	replicas := dbs[1:]
	return router{write: newQueryFunc(dbs[0]), read: func(ctx context.Context, query string, dest ...any) error {
		return newQueryFunc(replicas[int(readCount.Add(1))%len(replicas)])(ctx, query, dest...)
	}}
}

// newDBResolverRouter has one function for reads and writes, because dbresolver chooses by the SQL text.
func newDBResolverRouter(dbs []*sql.DB) router {
	var dialectors []gorm.Dialector
	for _, db := range dbs {
		dialectors = append(dialectors, postgres.New(postgres.Config{Conn: db}))
	}
	orm := mustSucceed(gorm.Open(dialectors[0], &gorm.Config{Logger: logger.Discard}))
	panicOnError(orm.Use(dbresolver.Register(dbresolver.Config{Replicas: dialectors[1:]})))
	run := func(ctx context.Context, query string, dest ...any) error {
		return orm.WithContext(ctx).Raw(query).Row().Scan(dest...)
	}
	return router{write: run, read: run}
}

func (f *fixture) openHasql(dbs []*sql.DB) router {
	var nodes []hasql.Node
	for i, db := range dbs {
		nodes = append(nodes, hasql.NewNode(fmt.Sprint("host", i), db))
	}
	cluster := mustSucceed(hasql.NewCluster(nodes, checkers.PostgreSQL, hasql.WithUpdateInterval(hasqlInterval)))
	f.closeAfterScenario(cluster)
	runOn := func(criteria hasql.NodeStateCriteria) queryFunc {
		return func(ctx context.Context, query string, dest ...any) error {
			node, err := cluster.WaitForNode(ctx, criteria)
			if err != nil {
				return err
			}
			return newQueryFunc(node.DB())(ctx, query, dest...)
		}
	}
	return router{write: runOn(hasql.Primary), read: runOn(hasql.PreferStandby)}
}
