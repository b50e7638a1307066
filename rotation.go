package pool

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"reflect"
	"time"

	"github.com/pool/pool/internal/clock"
	"github.com/pool/pool/internal/dialect"
	"github.com/pool/pool/internal/drivercall"
	"github.com/pool/pool/internal/redact"
	"github.com/pool/pool/internal/session"
)

// trialCloseTimeout is how long a rotation waits for its trial connection to close. Without the wait, the
// trial could take a session that the server's limit leaves for a replacement.
const trialCloseTimeout = time.Second

// replacedConnectorDialTimeout is how long a dial keeps its slot once SetConnector has replaced its
// connector. Without it, dials that hang on the old host would block dials to the new one.
const replacedConnectorDialTimeout = 2 * time.Second

// SetConnector makes future dials use inner, for a new password or host, and ends any backoff. Open
// connections stay until [Connector.Refresh]. A replaced connector that is an [io.Closer] is closed with
// the pool. A nil inner is logged as an error and changes nothing. [Connector.RotateConnector] is safer,
// because it tests inner first.
func (c *Connector) SetConnector(inner driver.Connector) {
	p := c.pool
	if isNil(inner) {
		p.log.Log(slog.LevelError, "pool: SetConnector was given nil; keeping the current connector")
		return
	}
	c.registerCloser(inner)
	if c.configErr != nil {
		return
	}
	driverDialect := p.cfg.detectDialect(inner)
	p.mu.Lock()
	defer p.mu.Unlock()
	now := p.clock.Now()
	p.setConnectorLocked(inner, driverDialect, now)
	p.reconcileLocked(now)
}

func (p *pool) setConnectorLocked(inner driver.Connector, driverDialect *dialect.Dialect, now clock.Instant) {
	for _, d := range p.resetDialsLocked() {
		if d.timeout == 0 || d.timeout > replacedConnectorDialTimeout {
			d.timeout = replacedConnectorDialTimeout
			d.canExtendLocked = nil
			p.setTaskTimerLocked(d, d.startedAt.Add(d.timeout).Sub(now))
		}
	}
	p.dials.inner = inner
	p.dials.generation++
	p.dials.dialect = driverDialect
	p.dials.lastErr = nil
	p.counters.recent.rotationErr = nil
	p.retirement.ForgetRefreshes()
}

// Refresh retires every connection, idle ones now and active ones when they are returned, and ends any
// backoff. If it is called repeatedly for a second while waiting callers fail, it spreads the
// retirements over five seconds instead, so that the pool can recover.
// A transaction that a sequential caller has begun with SQL keeps its connection until it ends.
func (c *Connector) Refresh() {
	if c.configErr != nil {
		return
	}
	p := c.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	now := p.clock.Now()
	p.dials.generation++
	isRepeated, isGradual := p.retirement.RecordRefresh(
		p.lastConnIDLocked(), p.dials.scheduler.StallTimeout(), p.waits.lastFailedAt, now)
	if !isRepeated || !p.dials.scheduler.InLockoutBackoff() { // A Refresh for each error must not lock the account.
		p.dials.scheduler.ResetBackoff()
	}
	if isGradual {
		for _, conn := range p.idle {
			p.shortenLifetimeLocked(conn, now)
			p.maintenanceTimer.ScheduleNoLaterThan(conn.lifetime.ReplaceAt, now)
		}
	} else {
		p.retireAllConnsLocked(ClosedByRefresh, now)
	}
	p.reconcileLocked(now)
}

// RotateConnector switches the pool to inner, for a new password or host. It first opens and closes one
// trial connection, with the connect hooks and any [WithCheckQuery], even if the pool is full. If that
// fails, it returns the error with passwords masked, and the pool is unchanged. Otherwise it acts as
// [Connector.SetConnector] followed by [Connector.Refresh]: borrowers finish on their old connections.
//
// Concurrent rotations run one at a time. The pool closes inner only if the rotation succeeded.
func (c *Connector) RotateConnector(ctx context.Context, inner driver.Connector) error {
	if isNil(inner) {
		return c.pool.reportRotation(errNilConnector)
	}
	return c.pool.reportRotation(c.rotate(ctx, inner))
}

// RotateDSN is [Connector.RotateConnector] for a pool from [OpenConnector]. It opens dsn with the same
// registered driver, so what was set on that remains, such as go-ora's registered types.
func (c *Connector) RotateDSN(ctx context.Context, dsn string) error {
	p := c.pool
	if p.cfg.registeredAs == "" {
		return p.reportRotation(errors.New("pool: RotateDSN needs a pool from OpenConnector; use RotateConnector"))
	}
	inner, err := drivercall.OpenConnector(p.cfg.registeredAs, dsn)
	if err != nil {
		return p.reportRotation(fmt.Errorf("pool: %w", redact.Error(err)))
	}
	err = c.rotate(ctx, inner)
	if closer, ok := inner.(io.Closer); ok && err != nil {
		_ = p.log.CallWithRecover("closing the inner connector", closer.Close) // The rotation's error takes precedence.
	}
	return p.reportRotation(err)
}

func (p *pool) reportRotation(err error) error {
	if err != nil {
		p.countRotationFailure(err)
		p.log.Log(slog.LevelError, "pool: rotation failed; keeping the current connector and connections",
			slog.String("error", summarizeError(err)))
	} else {
		p.log.Log(slog.LevelInfo, "pool: rotation succeeded; replacing the connections")
	}
	return unwrapDialTimeout(err)
}

func (c *Connector) rotate(ctx context.Context, inner driver.Connector) error {
	if c.configErr != nil {
		return c.configErr
	}
	p := c.pool
	select {
	case p.rotationLock <- struct{}{}:
		defer func() { <-p.rotationLock }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := p.runTrial(ctx, inner); err != nil {
		return err
	}
	driverDialect := p.cfg.detectDialect(inner)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isClosed {
		return p.closedErr
	}
	now := p.clock.Now()
	c.registerCloserLocked(inner)
	p.setConnectorLocked(inner, driverDialect, now)
	p.retireAllConnsLocked(ClosedByRefresh, now)
	p.reconcileLocked(now)
	return nil
}

// runTrial opens and closes a connection through inner, outside the pool's slots, counters and backoff.
func (p *pool) runTrial(ctx context.Context, inner driver.Connector) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	driverDialect := p.cfg.detectDialect(inner)
	result := make(chan error, 1)
	trial := &task{
		name:    "opening a trial connection",
		conn:    new(pooledConn),
		timeout: p.cfg.connectTimeout.or(defaultConnectTimeout),
	}
	trial.run = func(ctx context.Context) error {
		// With its own Shared, a dead trial connection does not make the pool's connections suspect.
		shared := &session.Shared{Config: p.cfg.session, Clock: p.clock, Log: &p.log, Pool: p}
		s := &trial.conn.session
		defer func() {
			if s.IsOpen() {
				_ = s.Close() // The login has already decided the rotation.
			}
		}()
		err := s.Open(ctx, shared, inner, driverDialect)
		if err == nil && s.RunsCheckQuery() {
			err = p.log.CallWithRecover("the check query", func() error { return s.Ping(ctx) })
		}
		if err != nil {
			err = wrapDialTimeout(redact.Error(err), context.Cause(ctx), trial.timeout)
		}
		result <- err
		return err
	}
	if err := p.startTrial(trial); err != nil {
		return err
	}
	defer p.abandonTrial(trial, !driverDialect.HasAsyncCancel) // go-ora has a data race when a dial is cancelled.

	var err error
	select {
	case err = <-result:
	case <-trial.done:
		if len(result) > 0 {
			err = <-result
		} else {
			err = redact.Error(trial.err) // run timed out or panicked.
		}
	case <-p.idleClosed:
		return p.closedErr // It is set before idleClosed is closed, and never changes.
	case <-ctx.Done():
		return ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, trialCloseTimeout)
	defer cancel()
	waitForDone(ctx, trial.done)
	return err
}

func (p *pool) startTrial(trial *task) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.isClosed:
		return p.closedErr
	case !p.canAbandonLocked():
		return fmt.Errorf("pool: cannot open a trial connection while %d abandoned calls are still running",
			p.countByState[stateAbandoned])
	}
	p.setStateLocked(trial.conn, stateTrial)
	p.startTaskLocked(context.Background(), trial, p.clock.Now()) // No caller's context values may reach a dial.
	return nil
}

// abandonTrial does nothing if the trial has ended. Otherwise the trial still closes its own connection.
func (p *pool) abandonTrial(trial *task, canCancel bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if isDone(trial.done) {
		return
	}
	if canCancel {
		trial.cancel(nil)
	}
	p.abandonTaskLocked(trial, p.clock.Now())
}

func isNil(inner driver.Connector) bool {
	value := reflect.ValueOf(inner)
	return !value.IsValid() || value.Kind() == reflect.Pointer && value.IsNil()
}
