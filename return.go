package pool

import (
	"context"
	"time"

	"github.com/pool/pool/internal/clock"
	"github.com/pool/pool/internal/session"
)

// yieldAfter is how long a caller waits before a handle that sql.DB keeps reusing gives up its connection.
const yieldAfter = 250 * time.Millisecond

// Return ends the borrow of s, on the borrower's goroutine.
func (p *pool) Return(s *session.Session) {
	c := s.Owner.(*pooledConn)
	now, ctx := p.clock.Now(), c.session.BorrowContext()
	borrowSeq := c.borrowSeq
	hasReturned := false
	defer func() {
		if !hasReturned {
			p.discardAfterGoexit(c, borrowSeq)
		}
	}()
	if len(p.cfg.observers) > 0 {
		event := ReturnEvent{Context: ctx, ConnID: c.id, Duration: now.Sub(c.borrowedAt)}
		p.emit(func(o *Observer) func(ReturnEvent) { return o.Return }, event)
	}
	now, needsCleanup := c.session.EndBorrow(now) // It runs the rollback and return hooks that ctx has time for.
	hasReturned = true
	closing := p.finishReturn(ctx, c, needsCleanup, now)
	// Under database/sql a discarded session's locks are released before the caller continues. So wait
	// for the close, but briefly, because the server may be unresponsive.
	if closing != nil && ctx.Err() == nil {
		ctx, cancel := context.WithTimeout(context.Background(), cancelGracePeriod)
		defer cancel()
		waitForDone(ctx, closing.done)
	}
}

// finishReturn gives c back to the pool. With needsCleanup, the part of the return that could exceed the
// borrower's deadline runs as a check first. The result is nil unless c is being closed.
func (p *pool) finishReturn(borrowCtx context.Context, c *pooledConn, needsCleanup bool, now clock.Instant) *closeTask {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.sizing.isRunning {
		p.recordUseTimeLocked(borrowCtx, c, now)
	}
	p.returns.lastSeq++
	p.returns.last = c
	p.returns.lastAt = now
	c.returnSeq = p.returns.lastSeq
	c.mayBeQueued = false
	c.idleSince, c.lastVerifiedAt = now, now
	if c.session.CloseReason() != session.Dead {
		p.returns.lastProgressAt = now
	}
	isReusable := c.session.CloseReason() == session.Reusable
	if isReusable {
		p.updateExemptionLocked(c, now)
	} else {
		p.copySessionStateLocked(c)
	}
	p.endBorrowLocked(c, now)
	if needsCleanup && !p.isClosed {
		p.startCleanupLocked(context.WithoutCancel(borrowCtx), c, true, now)
	} else {
		if isReusable {
			p.dials.scheduler.RecordHookSuccess()
		}
		p.applyBorrowResultLocked(c, now)
		p.putConnLocked(c, now)
	}
	if c.state != stateIdle || p.waiters.Len() > 0 {
		p.reconcileLocked(now)
	}
	return c.close
}

// IsDueToReturn reports whether s, which is borrowed, would be closed if it were returned now or, with
// canYield, is needed by a caller that has waited for yieldAfter.
func (p *pool) IsDueToReturn(s *session.Session, canYield bool) bool {
	c := s.Owner.(*pooledConn)
	now := p.clock.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.updateExemptionLocked(c, now)
	p.shortenLifetimeLocked(c, now)
	_, shouldClose := p.decideCloseLocked(c, now)
	isNeeded := p.countEligibleWaitersLocked() > 0 && now >= p.waiters.Oldest().EnqueuedAt.Add(yieldAfter)
	return shouldClose || canYield && isNeeded
}

// discardAfterGoexit ends the borrow with borrowSeq, if it is still active. A hook or an observer has ended
// the borrower's goroutine, as testing.T.Fatal does, and no recover can stop that.
func (p *pool) discardAfterGoexit(c *pooledConn, borrowSeq int64) {
	p.mu.Lock()
	isBorrowed := c.state == stateActive && c.borrowSeq == borrowSeq && c.check == nil
	p.mu.Unlock()
	if isBorrowed {
		c.session.MarkForClose(session.Discarded)
		p.finishReturn(context.Background(), c, false, p.clock.Now())
	}
}
