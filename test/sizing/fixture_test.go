package sizing

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pool/pool"
)

const defaultMaxSize = 50

var adaptiveTo100 = []pool.Option{pool.WithMaxSize(100), pool.WithAdaptiveSize()}

// client is a sql.DB on a pool of its own, or the baseline, whose pool is nil.
type client struct {
	*sql.DB
	pool   *pool.Connector
	server *server
}

// selectCases returns only the first of cases under -short.
func selectCases[T any](cases []T) []T {
	if testing.Short() {
		return cases[:1]
	}
	return cases
}

// skipIfShort skips a load that takes over half a second of processor time.
func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("the load is too long for -short")
	}
}

// runWithServer runs test in virtual time.
func runWithServer(t *testing.T, test func(*testing.T, *server)) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer()
		t.Cleanup(func() { // It runs after the cleanups that close the clients.
			time.Sleep(time.Hour)
			assert.Zero(t, s.openCount.Load(), "connections left open")
		})
		test(t, s)
	})
}

func (s *server) openClient(t *testing.T, options ...pool.Option) *client {
	common := []pool.Option{pool.WithDriverName("pgx"), pool.WithLogger(slog.New(slog.DiscardHandler))}
	connector := pool.NewConnector(s, append(common, options...)...)
	c := &client{sql.OpenDB(connector), connector, s}
	t.Cleanup(func() { assert.NoError(t, c.Close()) })
	return c
}

// openBaseline returns a plain sql.DB that opens and retains up to the pool's default max size.
func (s *server) openBaseline(t *testing.T) *client {
	c := &client{DB: sql.OpenDB(s), server: s}
	c.SetMaxOpenConns(defaultMaxSize)
	c.SetMaxIdleConns(defaultMaxSize)
	t.Cleanup(func() { assert.NoError(t, c.Close()) })
	return c
}

func (c *client) getSizeLimit() int { return c.pool.Stats().SizeLimit }

func (c *client) execute(ctx context.Context, statement cost) error {
	_, err := c.ExecContext(ctx, "SELECT work($1)", statement)
	return err
}

// runInTx executes statement in a transaction, and then calls beforeCommit.
func (c *client) runInTx(ctx context.Context, statement cost, beforeCommit func() error) error {
	tx, err := c.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // It fails after Commit.
	if _, err := tx.ExecContext(ctx, "SELECT work($1)", statement); err != nil {
		return err
	}
	if err := beforeCommit(); err != nil {
		return err
	}
	return tx.Commit()
}

// load counts the results of the requests that it starts.
type load struct {
	sync.WaitGroup
	successCount, failureCount atomic.Int64
	seed, streamCount          uint64
}

func (l *load) newRNG() *rand.Rand {
	l.streamCount++
	return rand.New(rand.NewPCG(l.seed, l.streamCount))
}

func (l *load) runRequest(c *client, r request, rng *rand.Rand) {
	if r(context.Background(), c, rng) == nil {
		l.successCount.Add(1)
	} else {
		l.failureCount.Add(1)
	}
}

// startBurst starts requestCount requests at once.
func (l *load) startBurst(c *client, requestCount int, r request) {
	for range requestCount {
		rng := l.newRNG()
		l.Go(func() { l.runRequest(c, r, rng) })
	}
}

// startCallers starts callerCount goroutines that each repeat r for duration.
func (l *load) startCallers(c *client, callerCount int, duration time.Duration, r request) {
	end := time.Now().Add(duration)
	for range callerCount {
		rng := l.newRNG()
		l.Go(func() {
			for time.Now().Before(end) {
				l.runRequest(c, r, rng)
			}
		})
	}
}

// startArrivals starts requests at random times, ratePerSecond on average, for duration.
func (l *load) startArrivals(c *client, ratePerSecond int, duration time.Duration, r request) {
	end, rng := time.Now().Add(duration), l.newRNG()
	l.Go(func() {
		for time.Now().Before(end) {
			requestRNG := rand.New(rand.NewPCG(rng.Uint64(), 0))
			l.Go(func() { l.runRequest(c, r, requestRNG) })
			time.Sleep(drawExponential(rng, time.Second/time.Duration(ratePerSecond)))
		}
	})
}

// tracingConnector forwards ResetSession and hides IsValid, as Datadog's wrapper does.
type tracingConnector struct{ driver.Connector }

type tracedConn interface {
	driver.Conn
	driver.ExecerContext
	driver.NamedValueChecker
	driver.SessionResetter
}

func (c tracingConnector) Connect(ctx context.Context) (driver.Conn, error) {
	inner, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return struct{ tracedConn }{inner.(tracedConn)}, nil
}
