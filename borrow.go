package pool

import (
	"context"
	"database/sql/driver"
	"errors"
	"time"

	"github.com/pool/pool/internal/clock"
	"github.com/pool/pool/internal/health"
	"github.com/pool/pool/internal/session"
)

// inlineResetWindow is how long after a return ResetSession runs on the caller's goroutine. Later, a
// driver may contact the server in it, and one that ignores contexts would exceed the caller's deadline.
const inlineResetWindow = time.Second

// errRetryBorrow means that a connection was found unusable before the caller got it. It is never wrapped.
var errRetryBorrow = errors.New("pool: retry with another connection")

// Background marks ctx as low-priority work, such as a job or a report. Such callers together hold at
// most [WithBackgroundLimit] connections, and queue behind other callers without being starved.
func Background(ctx context.Context) context.Context {
	return context.WithValue(ctx, session.BackgroundKey{}, session.BackgroundKey{})
}

// Borrow returns a session that is ready for the caller's first statement.
func (p *pool) Borrow(ctx context.Context) (*session.Session, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	request := borrowRequest{
		ctx:          ctx,
		key:          p.sessions.GetKey(ctx),
		isBackground: ctx.Value(session.BackgroundKey{}) != nil,
		startedAt:    p.clock.Now(),
	}
	hasReturned := false
	defer func() {
		if !hasReturned && request.conn != nil {
			p.discardAfterGoexit(request.conn, request.borrowSeq)
		}
	}()
	c, err := p.getReadyConn(&request)
	if len(p.cfg.observers) > 0 {
		event := BorrowEvent{Context: ctx, Duration: p.clock.Now().Sub(request.startedAt), Err: err}
		if err == nil {
			event.ConnID = c.id
		}
		p.emit(func(o *Observer) func(BorrowEvent) { return o.Borrow }, event)
	}
	hasReturned = true
	if err != nil {
		return nil, err
	}
	if p.cfg.leakThreshold > 0 {
		c.session.Activity.RecordStack()
	}
	return &c.session, nil
}

// getReadyConn retries until a connection passes its reset and hooks. The loop ends because each retry
// removes a previously used connection, or finds one idle.
func (p *pool) getReadyConn(request *borrowRequest) (*pooledConn, error) {
	for isRetry := false; ; isRetry = true {
		c, err := p.getConn(request, isRetry)
		if err == nil {
			err = p.resetAndRunHooks(request, c)
		}
		if err != errRetryBorrow { //nolint:errorlint // It is never wrapped.
			return c, err
		}
		if err := request.ctx.Err(); err != nil {
			return nil, err
		}
	}
}

// getConn makes a connection active for request: its stateful connection, an idle one that needs no
// ping, or the one that it is handed after waiting in the queue.
func (p *pool) getConn(request *borrowRequest, isRetry bool) (*pooledConn, error) {
	now := request.startedAt
	if isRetry {
		now = p.clock.Now()
	}
	p.mu.Lock()
	if p.isClosed {
		defer p.mu.Unlock()
		return nil, p.closedErr
	}
	if p.canBypassQueueLocked(request) {
		if c := p.findStatefulConnLocked(request.key, now); c != nil {
			defer p.mu.Unlock()
			return c, p.borrowStatefulConnLocked(request, c, now)
		}
		c := p.selectIdleConnLocked(request.key, now)
		if c != nil && !p.needsPingLocked(c, now) && !p.shouldWaitForLastConnLocked() {
			needsDial := p.activateConnLocked(c, request, now)
			if needsDial {
				p.reconcileLocked(now)
			}
			p.mu.Unlock()
			return c, nil
		}
	}
	w := p.enqueueLocked(request, isRetry, now)
	p.reconcileLocked(now)
	p.mu.Unlock()

	c, err := p.waitForConn(w)
	*request = w.borrowRequest
	if len(p.cfg.observers) > 0 {
		event := WaitEvent{Context: request.ctx, Duration: p.clock.Now().Sub(now), Err: err}
		p.emit(func(o *Observer) func(WaitEvent) { return o.Wait }, event)
	}
	return c, err
}

// canBypassQueueLocked reports whether request is within the size and background limits, and no eligible
// waiter is ahead of it.
func (p *pool) canBypassQueueLocked(request *borrowRequest) bool {
	isAtBackgroundLimit := request.isBackground && p.countFreeBackgroundSlotsLocked() <= 0
	isBehindWaiter := p.waiters.Len() > 0 && p.countEligibleWaitersLocked() > 0
	return !p.isAtSizeLimitLocked(len(p.active)) && !isAtBackgroundLimit && !isBehindWaiter
}

// waitForConn blocks until w is completed or its context ends. A connection that arrives as the context
// ends is put back unused, because some drivers close the connection of a cancelled call.
func (p *pool) waitForConn(w *waiter) (*pooledConn, error) {
	waitForDone(w.ctx, w.done)
	err := w.ctx.Err()
	if err == nil {
		return w.conn, w.err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if w.err != nil {
		return nil, w.err
	}
	now := p.clock.Now()
	switch {
	case errors.Is(context.Cause(w.ctx), session.ErrRerouted): // The call continues elsewhere, so it is no timeout.
	case w.hasReservedSlot:
		p.countTimeoutLocked(now)
		err = p.newNotReadyErrorLocked(err, now.Sub(w.startedAt))
	default:
		p.countTimeoutLocked(now)
		err = p.newLimitErrorLocked(w, err, "the caller's deadline", now)
		p.raiseStalledSizeLimitLocked(w.startedAt, w.isBackground, now)
	}
	if !isDone(w.done) {
		p.completeWaiterLocked(w, nil, err, now)
		p.bypassOldestCheckLocked(now.Sub(w.startedAt), now)
	} else {
		p.endBorrowLocked(w.conn, now)
		p.putConnLocked(w.conn, now)
	}
	p.reconcileLocked(now)
	return nil, err
}

// borrowStatefulConnLocked makes c active at once, and then waits for its running check and for a ping
// if it needs one. The caller waits outside the queue, so it blocks no other caller.
func (p *pool) borrowStatefulConnLocked(request *borrowRequest, c *pooledConn, now clock.Instant) (err error) {
	p.activateConnLocked(c, request, now)
	if c.check != nil {
		err = p.waitForCheckLocked(request, c.check)
	}
	if err != nil || !p.needsPingLocked(c, now) {
		return err
	}
	p.startPingLocked(c, p.cfg.checkTimeout, p.clock.Now())
	return p.waitForCheckLocked(request, c.check)
}

// waitForCheckLocked releases p.mu while the borrower of check.conn waits for the check. After an error,
// the borrower no longer holds the connection. If the request's context has ended, the result is
// errRetryBorrow, which borrow replaces with the context's error.
func (p *pool) waitForCheckLocked(request *borrowRequest, check *checkTask) error {
	c, ctx := check.conn, request.ctx
	isInOwnTx := c.inRawTx && c.key == request.key
	if check.isPing && !check.isExempt { // Without session state to lose, a slow ping is not worth the wait.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, health.SlowCheckThreshold)
		defer cancel()
	}
	p.mu.Unlock()
	waitForDone(ctx, check.done)
	p.mu.Lock()

	if check.isConnKept {
		return nil
	}
	if !isDone(check.done) {
		p.stopWaitingForCheckLocked(request, check)
		return errRetryBorrow
	}
	// completeCheckLocked has ended the borrow, and the connection is being closed. After a silent retry, the
	// rest of the caller's transaction would autocommit. database/sql does that only for ErrBadConn.
	hasPingFailed := check.isPing && check.err != nil && !errors.Is(check.err, driver.ErrBadConn)
	isStillWaiting := !p.isClosed && request.ctx.Err() == nil
	if hasPingFailed && isInOwnTx && isStillWaiting {
		return check.err
	}
	return errRetryBorrow
}

// stopWaitingForCheckLocked ends the borrow of a connection whose check is still running.
func (p *pool) stopWaitingForCheckLocked(request *borrowRequest, check *checkTask) {
	now := p.clock.Now()
	if check.isExempt && (now >= check.slowAt() || p.health.IsNetworkSuspect()) {
		// Every later caller would wait for this connection. database/sql would lose it with the cancelled call.
		check.cancel(nil)
		p.abandonTaskLocked(check, now)
		return
	}
	p.endBorrowLocked(check.conn, now)
	p.setStateLocked(check.conn, stateChecking)
	if p.isSlowForCallerLocked(check, now.Sub(request.startedAt), now) {
		p.health.MarkSlow(&check.entry)
	}
	p.reconcileLocked(now)
}

// resetAndRunHooks calls the driver's ResetSession on a reused connection, and then the borrow hooks.
// After an error, the borrower no longer holds c.
func (p *pool) resetAndRunHooks(request *borrowRequest, c *pooledConn) error {
	s, isReused := &c.session, c.returnSeq > 0
	var err error
	switch {
	case !isReused && s.NeedsFirstReset():
		err = p.runFirstReset(request.ctx, c)
	case !isReused || !s.CanReset():
	case c.borrowedAt.Sub(c.idleSince) > inlineResetWindow || p.isCheckDue(c, c.borrowedAt):
		if err := p.resetSessionAsync(request, c); err != nil {
			return err
		}
	default:
		s.Reset(request.ctx)
		if s.CloseReason() != session.Reusable {
			p.finishReturn(request.ctx, c, false, p.clock.Now())
			return errRetryBorrow
		}
	}
	if err == nil {
		err = s.BeginBorrow(request.ctx, request.key) // It runs the hooks, and marks s for closing if they fail.
	}
	if err == nil {
		return nil
	}
	if isReused && s.CloseReason() == session.Dead {
		err = errRetryBorrow
	}
	if !errors.Is(err, errRetryBorrow) && request.ctx.Err() == nil {
		p.mu.Lock()
		p.recordHookFailureLocked(err, p.clock.Now())
		p.mu.Unlock()
	}
	p.finishReturn(request.ctx, c, false, p.clock.Now())
	return err
}

// resetSessionAsync runs ResetSession as a check, which the borrower can stop waiting for.
func (p *pool) resetSessionAsync(request *borrowRequest, c *pooledConn) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.startResetLocked(request.ctx, c, p.clock.Now())
	return p.waitForCheckLocked(request, c.check)
}
