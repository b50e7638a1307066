// Package pool is a connection pool that sits beneath database/sql:
//
//	db := sql.OpenDB(pool.NewConnector(inner))
//
// It wraps any [driver.Connector]. Callers get the driver's own values and errors, and the sql.DB needs
// no settings. By default the pool's size limit follows the load, between 10 and 50 connections. It serves
// waiters in FIFO order until their deadlines are at risk, opens connections on demand, and checks a
// connection that may be dead before it is borrowed.
//
// A connection is active while it is borrowed, and idle while it is open and available.
package pool

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"

	"github.com/pool/pool/internal/caller"
	"github.com/pool/pool/internal/clock"
	"github.com/pool/pool/internal/drivercall"
	"github.com/pool/pool/internal/logging"
	"github.com/pool/pool/internal/redact"
	"github.com/pool/pool/internal/retire"
	"github.com/pool/pool/internal/session"
	"github.com/pool/pool/internal/sizing"
)

// Connector is a pool of connections opened by another connector. It is safe for concurrent use. Create
// one with [NewConnector] or [OpenConnector].
type Connector struct {
	pool      *pool
	configErr error       // an invalid option or connector; such a pool never dials
	closers   []io.Closer // current and replaced inner connectors, and observers; guarded by pool.mu
}

var _ interface {
	driver.Connector
	io.Closer
} = (*Connector)(nil)

// NewConnector returns a pool of inner's connections, and starts opening the initial ones. An invalid
// option or a nil inner is reported by [Connector.WaitReady] and by every [Connector.Connect].
func NewConnector(inner driver.Connector, opts ...Option) *Connector {
	cfg, err := newConfig(opts)
	if isNil(inner) {
		inner = nil // A typed nil pointer would panic in Driver and Close.
		err = errors.Join(err, errNilConnector)
	}
	if _, isPool := inner.(*Connector); isPool {
		err = errors.Join(err, session.ErrNestedPool)
	}
	c := &Connector{pool: newPool(inner, cfg)}
	c.registerCloser(inner)
	if err == nil {
		err = c.startObservers()
	}
	if err != nil { // Not assigned otherwise, because an observer's goroutine may already be reading it.
		c.configErr = err
		return c
	}
	c.pool.mu.Lock()
	defer c.pool.mu.Unlock()
	c.pool.reconcileLocked(c.pool.clock.Now())
	return c
}

// newPool connects the timers and callbacks, through which the lower layers reach the higher ones.
func newPool(inner driver.Connector, cfg config) *pool {
	p := &pool{
		cfg:          cfg,
		clock:        clock.Start(),
		maxSize:      cfg.maxSize.value,
		retirement:   retire.NewTracker(rand.Float64()),
		dials:        dialState{inner: inner, dialect: cfg.detectDialect(inner), initialSize: cfg.initialSize},
		waits:        waitState{lastFailedAt: clock.MinInstant},
		counters:     counters{lastRoundTripAt: clock.MinInstant, lastDialAt: clock.MinInstant},
		rotationLock: make(chan struct{}, 1),
		idleClosed:   make(chan struct{}),
		allClosed:    make(chan struct{}),
	}
	p.dials.scheduler.Reset()
	p.log = logging.Logger{To: cfg.logger, Clock: p.clock, Name: cfg.name}
	p.sessions = session.Shared{Config: cfg.session, Clock: p.clock, Log: &p.log, Pool: p}
	p.onTaskEndLocked = p.handleTaskEndLocked
	p.reconcileTimer = p.clock.NewTimer(&p.mu, p.reconcileLocked)
	p.maintenanceTimer = p.clock.NewTimer(&p.mu, p.runMaintenanceLocked)
	p.maxWaitTimer = p.clock.NewTimer(&p.mu, p.expireWaitersLocked)
	p.slowCheckTimer = p.clock.NewTimer(&p.mu, p.markSlowChecksLocked)
	if cfg.isAdaptive.value {
		p.sizing.controller = new(sizing.Controller)
		p.sizing.timer = p.clock.NewTimer(&p.mu, func(now clock.Instant) {
			p.updateSizeLimitLocked(now)
			p.reconcileLocked(now)
		})
	}
	p.applyMaxSizeLocked(p.clock.Now())
	return p
}

func (c *Connector) startObservers() error {
	for _, o := range c.pool.cfg.observers {
		if o.Start != nil {
			if err := c.pool.log.CallWithRecover("an observer", func() error { return o.Start(c) }); err != nil {
				return fmt.Errorf("pool: WithObserver: %w", err)
			}
		}
		if o.Stop != nil {
			c.pool.mu.Lock()
			c.closers = append(c.closers, observerCloser(o.Stop))
			c.pool.mu.Unlock()
		}
	}
	return nil
}

// observerCloser calls Observer.Stop when the pool closes.
type observerCloser func()

func (stop observerCloser) Close() error {
	stop()
	return nil
}

// OpenConnector returns a pool for a driver registered with database/sql. It fails on an unknown driver,
// an invalid option, or a DSN that the driver rejects. go-ora, pgx and the SQLite drivers parse the DSN
// only when they dial, so [Connector.WaitReady] reports a malformed one.
func OpenConnector(driverName, dsn string, opts ...Option) (*Connector, error) {
	inner, err := drivercall.OpenConnector(driverName, dsn)
	if err != nil {
		return nil, fmt.Errorf("pool: %w", redact.Error(err))
	}
	c := NewConnector(inner, append(slices.Clip(opts), func(c *config) { c.registeredAs = driverName })...)
	if c.configErr != nil {
		return nil, errors.Join(c.configErr, c.Close())
	}
	return c, nil
}

// Connect borrows a connection, and waits if none is available. Close on the result returns it. Most
// programs leave both calls to database/sql.
func (c *Connector) Connect(ctx context.Context) (driver.Conn, error) {
	return c.connect(ctx, new(caller.Stack).Record(c.pool.getStackDepth()))
}

func (c *Connector) connect(ctx context.Context, frames []uintptr) (driver.Conn, error) {
	if c.configErr != nil {
		return nil, c.configErr
	}
	return c.pool.newConn(ctx, frames)
}

// Driver returns the inner connector's driver, unwrapped, so that helpers which
// assert the type of sql.DB.Driver keep working.
func (c *Connector) Driver() driver.Driver {
	c.pool.mu.Lock()
	inner := c.pool.dials.inner
	c.pool.mu.Unlock()
	if inner != nil {
		return inner.Driver()
	}
	return nil
}

// SetMaxSize changes the limit on connections. Idle connections over a lower limit are closed now, and
// active ones when they are returned. An adaptive pool stays adaptive, up to n.
func (c *Connector) SetMaxSize(n int) error {
	p := c.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case c.configErr != nil:
		return c.configErr
	case n < 1:
		return fmt.Errorf("pool: SetMaxSize(%d) must be at least 1", n)
	case n < p.cfg.minSize:
		return fmt.Errorf("pool: SetMaxSize(%d) must not be below the min size, %d", n, p.cfg.minSize)
	case p.isClosed:
		return p.closedErr
	}
	now := p.clock.Now()
	p.maxSize = n
	p.dials.initialSize = min(p.dials.initialSize, n)
	p.dials.pendingReplacements = 0
	p.applyMaxSizeLocked(now)
	for len(p.idle) > 0 && p.countOpenLocked() > n {
		p.closeConnLocked(p.idle[0], ClosedByResize, now)
	}
	p.reconcileLocked(now)
	return nil
}
