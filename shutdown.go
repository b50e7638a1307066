package pool

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"

	"github.com/pool/pool/internal/caller"
)

// Close fails waiting and future callers with [ErrClosed], closes the idle connections, and closes the
// inner connector if it is an [io.Closer]. It waits at most the check timeout, and never for borrowers:
// their connections work until they are returned. sql.DB.Close calls it. Later calls return nil.
func (c *Connector) Close() error { return c.close(context.Background()) }

// Shutdown closes the pool, and then waits until every borrowed connection has been returned and
// closed, or until ctx ends.
func (c *Connector) Shutdown(ctx context.Context) error {
	err := c.close(ctx)
	if waitForDone(ctx, c.pool.allClosed) {
		return err
	}
	if holders := c.Holders(); len(holders) > 0 {
		return errors.Join(err, fmt.Errorf("pool: %d still borrowed; oldest holder: %s: %w",
			len(holders), holders[0].formatSummary(), ctx.Err()))
	}
	return errors.Join(err, ctx.Err())
}

func (c *Connector) close(ctx context.Context) error {
	p := c.pool
	wereIdle, closers := c.startClose(newClosedError())
	defer p.log.EndIncidents()
	if timeout := p.cfg.checkTimeout; timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, max(timeout, timeout+2*cancelGracePeriod)) // The sum may overflow.
		defer cancel()
	}
	waitForDone(ctx, p.idleClosed)
	var errs []error
	for _, conn := range wereIdle {
		if isDone(conn.close.done) {
			errs = append(errs, conn.close.err)
		}
	}
	for _, closer := range closers {
		errs = append(errs, p.log.CallWithRecover("closing the inner connector", closer.Close))
	}
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	if len(errs) == 1 {
		return errs[0] // Unwrapped, as database/sql returns it.
	}
	return errors.Join(errs...)
}

// newClosedError names the caller of sql.DB.Close, which may be a library that the application does not
// expect to close the pool.
func newClosedError() error {
	if location, ok := caller.FindDBCloseCaller(); ok {
		const advice = "create a pool for each sql.DB, or share one through pool.Register"
		return fmt.Errorf("%w by sql.DB.Close, called from %s; %s", ErrClosed, location, advice)
	}
	return ErrClosed
}

// startClose fails the waiters, cancels the tasks and starts closing the idle connections. It returns
// those connections and c.closers, both of which are empty after the first call.
func (c *Connector) startClose(closedErr error) (wereIdle []*pooledConn, closers []io.Closer) {
	p := c.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	now := p.clock.Now()
	if p.isClosed {
		return nil, nil
	}
	p.isClosed, p.closedErr = true, closedErr
	wereIdle = slices.Clone(p.idle)
	closers = c.closers
	c.closers = nil
	p.reconcileTimer.Stop()
	p.maintenanceTimer.Stop()
	p.maxWaitTimer.Stop()
	p.slowCheckTimer.Stop()
	if p.sizing.timer != nil {
		p.sizing.timer.Stop()
	}
	p.resetDialsLocked()
	for check := range p.health.All() {
		if !check.conn.session.Dialect().HasAsyncCancel { // go-ora has a data race when a call is cancelled.
			check.cancel(nil)
		}
	}
	p.failWaitersLocked(p.closedErr, now)
	p.notifyReadyWaitersLocked(p.closedErr)
	for _, conn := range wereIdle {
		p.closeConnLocked(conn, ClosedWithPool, now)
	}
	p.reconcileLocked(now)
	return wereIdle, closers
}

// registerCloser closes inner with the pool if it is an io.Closer, once however often it is registered.
// After Close, the caller remains responsible for inner.
func (c *Connector) registerCloser(inner driver.Connector) {
	c.pool.mu.Lock()
	defer c.pool.mu.Unlock()
	c.registerCloserLocked(inner)
}

func (c *Connector) registerCloserLocked(inner driver.Connector) {
	closer, ok := inner.(io.Closer)
	if !ok || c.pool.isClosed {
		return
	}
	isRegistered := reflect.ValueOf(closer).Comparable() && slices.Contains(c.closers, closer)
	if !isRegistered {
		c.closers = append(c.closers, closer)
	}
}
