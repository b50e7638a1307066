package simulation

import (
	"cmp"
	"context"
	"database/sql"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pool/pool"
)

// config describes the driver, the pool and the server of a scenario.
type config struct {
	driver       driverModel
	size         int
	baselineSize int // 0 means size
	dialDuration time.Duration
	fault        fault
	backendCount int // if set, logins go to that many backends in turn, and fault affects only the first
	options      []pool.Option
}

// fixture is a sql.DB on its own server.
type fixture struct {
	*server
	t    *testing.T
	db   *sql.DB
	pool *pool.Connector // nil for the baseline
}

// runOnPoolAndBaseline runs script on the pool, and then on plain database/sql.
func runOnPoolAndBaseline[T any](t *testing.T, s config, script func(*fixture) T) (pooled, baseline T) {
	return runOnPool(t, s, script), runOnBaseline(t, s, script)
}

func runOnPool[T any](t *testing.T, s config, script func(*fixture) T) T {
	return runInVirtualTime(t, s, script, func(fx *fixture) {
		options := []pool.Option{pool.WithMaxSize(s.size), pool.WithLogger(slog.New(slog.DiscardHandler))}
		if s.driver.name != "" {
			options = append(options, pool.WithDriverName(s.driver.name))
		}
		fx.pool = pool.NewConnector(fx.server, append(options, s.options...)...)
		fx.db = sql.OpenDB(fx.pool)
	})
}

func runOnBaseline[T any](t *testing.T, s config, script func(*fixture) T) T {
	return runInVirtualTime(t, s, script, func(fx *fixture) {
		fx.db = sql.OpenDB(fx.server)
		fx.db.SetMaxOpenConns(cmp.Or(s.baselineSize, s.size))
		fx.db.SetMaxIdleConns(s.size)
	})
}

func runInVirtualTime[T any](t *testing.T, s config, script func(*fixture) T, open func(*fixture)) (result T) {
	synctest.Test(t, func(t *testing.T) {
		fx := &fixture{server: &server{config: s, started: time.Now()}, t: t}
		open(fx)
		result = script(fx)
		_ = fx.db.Close()     // It may report a blocked driver call.
		time.Sleep(time.Hour) // Blocked calls end at tcpTimeout.
		if fx.pool != nil {
			assert.Zero(t, fx.open.Load(), "connections left open")
		}
	})
	return result
}

// sendRequest runs queryCount queries that share one deadline, or have none if deadline is 0.
func (fx *fixture) sendRequest(
	ctx context.Context, deadline time.Duration, queryCount int, duration time.Duration,
) error {
	if deadline > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, deadline)
		defer cancel()
	}
	for range queryCount {
		if _, err := fx.db.ExecContext(ctx, "UPDATE t SET n = ?", int64(duration)); err != nil {
			return err
		}
	}
	return ctx.Err() // A result after the deadline is a failure.
}

// sendWrite runs one short query.
func (fx *fixture) sendWrite(deadline time.Duration) error {
	return fx.sendRequest(context.Background(), deadline, 1, roundTrip)
}

// openAllConns opens as many connections as the max size allows, and leaves them idle.
func (fx *fixture) openAllConns() {
	var opened, closed sync.WaitGroup
	connCount := cmp.Or(fx.db.Stats().MaxOpenConnections, fx.size)
	opened.Add(connCount)
	for range connCount {
		closed.Go(func() {
			conn, err := fx.db.Conn(context.Background())
			opened.Done()
			if assert.NoError(fx.t, err) {
				opened.Wait()
				assert.NoError(fx.t, conn.Close())
			}
		})
	}
	closed.Wait()
}
