package pool

import (
	"github.com/pool/pool/internal/clock"
	"github.com/pool/pool/internal/session"
)

// handleTaskEndLocked is the completion callback of every task. An abandoned task reports twice: at its
// timeout, which counts as its result, and when its driver call returns.
func (p *pool) handleTaskEndLocked(owner connTask, now clock.Instant) {
	t := owner.getTask()
	if !isDone(t.done) {
		switch owner := owner.(type) {
		case *dialTask:
			p.completeDialLocked(owner, now)
		case *checkTask:
			p.completeCheckLocked(owner, now)
		}
		close(t.done)
	}
	_, isClose := owner.(*closeTask)
	isAbandoned := t.conn.state == stateAbandoned
	switch {
	case !t.hasReturned:
	case isClose, t.conn.state == stateTrial, isAbandoned && !t.conn.session.IsOpen():
		p.setStateLocked(t.conn, stateClosed)
	case isAbandoned: // It has no slot to close in, so it stays abandoned until the close returns.
		p.startCloseLocked(t.conn, ClosedDead, 0, now)
	}
	if p.waits.taskEnded != nil {
		close(p.waits.taskEnded)
		p.waits.taskEnded = nil
	}
	p.reconcileLocked(now)
}

func (p *pool) completeDialLocked(d *dialTask, now clock.Instant) {
	c := d.conn
	isCurrent := p.dials.scheduler.Contains(d) // A dial that the pool cancelled affects no backoff or waiter.
	if isCurrent && d.err == nil {
		p.recordDialSuccessLocked(d, now)
	}
	switch {
	case c.state == stateAbandoned:
	case d.err == nil:
		p.putNewConnLocked(c, now)
	case c.session.IsOpen():
		p.closeConnLocked(c, ClosedByHook, now)
	default:
		p.setStateLocked(c, stateClosed)
	}
	if isCurrent && d.err != nil {
		p.recordDialFailureLocked(d, now)
		p.notifyReadyWaitersLocked(d.err)
		p.failWaitersForDialLocked(d, now)
	}
}

// putNewConnLocked sorts a new connection before the used ones, so that a sequential caller keeps its
// connection. Just after a refused write it sorts last, because only a write shows if it reaches the primary.
func (p *pool) putNewConnLocked(c *pooledConn, now clock.Instant) {
	p.counters.lastDialAt = now
	c.idleSince, c.lastVerifiedAt = now, now
	c.mayBeQueued = c.session.Dialect().MayQueueFirstCall
	c.returnSeq = -int64(c.id)
	if p.retirement.HasRecentRefusedWrite(now) {
		p.returns.lastSeq++
		c.returnSeq = p.returns.lastSeq
	}
	maxLifetime := c.resolveTimeout(p.cfg.maxLifetime, defaultMaxLifetime)
	c.lifetime = p.retirement.NewLifetime(maxLifetime, p.dials.scheduler.AvgDialDuration(), now)
	p.putConnLocked(c, now)
}

func (p *pool) completeCheckLocked(check *checkTask, now clock.Instant) {
	c := check.conn
	c.check = nil
	p.health.Remove(&check.entry)
	isFailed := check.err != nil || c.session.CloseReason() != session.Reusable
	if !check.hasReturned || isFailed && now >= check.startedAt.DeadlineAfter(check.timeout) {
		p.completeTimedOutCheckLocked(check, now)
		return
	}
	// Inside a raw transaction a ping replaces the check query, and only its success says anything about that.
	hasCheckQueryResult := c.session.RunsCheckQuery() || p.cfg.session.CheckQuery != "" && !isFailed
	if check.isPing && hasCheckQueryResult && !p.isClosed {
		p.recordCheckQueryResultLocked(c, check.err, now)
	}
	if check.err != nil && !p.isClosed {
		c.session.MarkDead()
	} else if !isFailed && check.isPing {
		c.lastVerifiedAt = now
		// recordRoundTripLocked ignores a connection whose last statement got no response. The ping got one,
		// so record it here, or CheckHealth would send another.
		p.counters.lastRoundTripAt = now
		p.recordRoundTripLocked(c, now)
	}
	p.copySessionStateLocked(c)
	p.applyBorrowResultLocked(c, now)
	isReusable := check.err == nil && c.session.CloseReason() == session.Reusable && !p.isRetiredLocked(c)
	check.isConnKept = c.state == stateActive && isReusable && now < p.getLifetimeLocked(c).ExpiresAt
	if !check.isConnKept {
		p.endBorrowLocked(c, now)
		p.putConnLocked(c, now)
	}
}

func (p *pool) completeTimedOutCheckLocked(check *checkTask, now clock.Instant) {
	check.err = check.newTimeoutError()
	if check.conn.inRawTx {
		p.sessions.RecordLostRawTx()
	}
	p.endBorrowLocked(check.conn, now)
	if check.hasReturned {
		p.setStateLocked(check.conn, stateClosing)
		// The close gets a short timeout, because an unresponsive server would block it too.
		p.startCloseLocked(check.conn, ClosedDead, cancelGracePeriod, now)
	}
	if check.wasCurrent {
		p.sessions.MarkAllSuspect()
	}
	// A check with a shorter timeout came from recheckIdleConnsLocked, and must not trigger it again.
	if check.timeout != p.cfg.checkTimeout {
		return
	}
	needsRecheck := p.health.RecordTimeout(check.startedAt)
	if needsRecheck {
		p.recheckIdleConnsLocked(now)
	}
}

// markSlowChecksLocked stops waiters from relying on slow checks. It is slowCheckTimer's function.
func (p *pool) markSlowChecksLocked(now clock.Instant) {
	for check := range p.health.All() {
		if now < check.slowAt() {
			p.slowCheckTimer.ScheduleNoLaterThan(check.slowAt(), now)
			break
		}
		if check.conn.state == stateChecking {
			p.health.MarkSlow(&check.entry)
		}
	}
	p.reconcileLocked(now)
}
