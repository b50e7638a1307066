package pool

import (
	"github.com/pool/pool/internal/clock"
	"github.com/pool/pool/internal/dialect"
	"github.com/pool/pool/internal/dialplan"
	"github.com/pool/pool/internal/health"
)

// reconcileLocked dispatches waiters and starts the checks and dials that the current state needs. Each
// entry point, timer and task calls it after a change, except a borrow or return while no caller waits.
func (p *pool) reconcileLocked(now clock.Instant) {
	if !p.isClosed {
		p.dispatchWaitersLocked(now)
		p.scheduleDialsLocked(now)
		p.revokeReservationsLocked(now)
	} else if p.countByState[stateClosing]+p.countByState[stateChecking] == 0 {
		if !isDone(p.idleClosed) {
			close(p.idleClosed)
		}
		if p.countOpenLocked()+p.countByState[stateOpening] == 0 && !isDone(p.allClosed) {
			close(p.allClosed)
		}
	}
}

// putConnLocked closes a connection that has become available, hands it to a waiter, or makes it idle.
func (p *pool) putConnLocked(c *pooledConn, now clock.Instant) {
	p.shortenLifetimeLocked(c, now)
	reason, shouldClose := p.decideCloseLocked(c, now)
	if shouldClose {
		p.closeConnLocked(c, reason, now)
		return
	}
	otherActiveCount := len(p.active)
	if c.state == stateActive {
		otherActiveCount--
	}
	if p.waiters.Len() > 0 && !p.isAtSizeLimitLocked(otherActiveCount) && !p.needsPingLocked(c, now) {
		next := p.waiters.Next(p.countFreeBackgroundSlotsLocked(), now)
		// Another key would overwrite c's state, so dispatchWaitersLocked first looks for another connection.
		if next != nil && (next.Value.key == c.key || !p.exempt.contains(c)) {
			p.handOffConnLocked(c, next.Value, now)
			p.maintenanceTimer.ScheduleNoLaterThan(p.getLifetimeLocked(c).ReplaceAt, now)
			return
		}
	}
	p.setStateLocked(c, stateIdle)
	p.maintenanceTimer.ScheduleNoLaterThan(p.nextMaintenanceAtLocked(c, now), now)
}

// selectIdleConnLocked returns the idle connection for a caller with the session key, or nil. It closes
// any candidate that has expired since the last maintenance run.
func (p *pool) selectIdleConnLocked(key string, now clock.Instant) *pooledConn {
	for len(p.idle) > 0 {
		c := p.findIdleConnLocked(key, now)
		if c == nil {
			return nil
		}
		if unused := p.idle[0]; p.health.IsNetworkSuspect() && unused.returnSeq < 0 && p.needsPingLocked(c, now) {
			c = unused // It was dialed most recently, and all the older connections may be unresponsive.
		}
		reason, isExpired := p.updateExpiryLocked(c, now)
		if !isExpired {
			return c
		}
		p.closeConnLocked(c, reason, now)
	}
	return nil
}

// activateConnLocked makes c active for request. It reports whether it has requested another
// connection, because session keys keep evicting each other. The caller must then reconcile.
func (p *pool) activateConnLocked(c *pooledConn, request *borrowRequest, now clock.Instant) (needsDial bool) {
	if p.cfg.session.Key != nil && c.state == stateIdle && (!c.hasKey || c.key != request.key) {
		shouldGrow := p.keyAffinity.RecordSwitch(request.key, c.key, c.hasKey, len(p.idle), p.sizeLimit)
		isBelowSizeLimit := p.countFreeSlotsLocked() > p.maxSize-p.sizeLimit
		needsDial = shouldGrow && isBelowSizeLimit && c.session.IsNetworked()
		if needsDial {
			p.dials.pendingReplacements = max(p.dials.pendingReplacements, 1)
		}
	}
	p.setStateLocked(c, stateActive)
	c.isBackground = request.isBackground
	if c.isBackground {
		p.backgroundActive++
	}
	c.borrowedAt = now
	request.conn = c
	request.borrowSeq = c.borrowSeq
	p.sessions.LastBorrowSeq.Store(c.borrowSeq)
	p.recordConcurrencyLocked(now)
	p.returns.lastProgressAt = now
	p.maintenanceTimer.ScheduleNoLaterThan(now.DeadlineAfter(p.cfg.leakThreshold), now)
	if c.mayBeQueued {
		p.maintenanceTimer.ScheduleNoLaterThan(now.Add(firstCallPollInterval), now)
	}
	return needsDial
}

func (p *pool) handOffConnLocked(c *pooledConn, w *waiter, now clock.Instant) {
	p.activateConnLocked(c, &w.borrowRequest, now)
	c.grant = p.waiters.RecordGrant(&w.entry, now)
	p.completeWaiterLocked(w, c, nil, now)
}

// dispatchWaitersLocked hands idle connections to waiters, and starts the pings that those need first.
func (p *pool) dispatchWaitersLocked(now clock.Instant) {
	for p.waiters.Len() > 0 && len(p.idle) > 0 && !p.isAtSizeLimitLocked(len(p.active)) {
		next := p.waiters.Next(p.countFreeBackgroundSlotsLocked(), now)
		if next == nil {
			return
		}
		// A sequential caller spends at most a quarter of its timeout waiting for its previous connection.
		affinityDeadline := next.EnqueuedAt.Add(min(health.SlowCheckThreshold, next.Deadline.Sub(next.EnqueuedAt)/4))
		c := p.selectIdleConnLocked(next.Value.key, now)
		switch {
		case c == nil:
			return
		case p.needsPingLocked(c, now):
			checkLimit := p.health.MaxConcurrentChecks(
				p.countServableWaitersLocked(), c.session.HasStaleHealthGeneration())
			if p.countByState[stateChecking] >= checkLimit {
				return
			}
			p.startPingLocked(c, p.cfg.checkTimeout, now)
		case p.shouldWaitForLastConnLocked() && now < affinityDeadline:
			p.reconcileTimer.ScheduleNoLaterThan(affinityDeadline, now)
			return
		case c.hasKey && c.key != next.Value.key && p.countResponsiveChecksLocked() >= p.countServableWaitersLocked():
			return // A connection in a check may have the waiter's key, and the borrow hooks would take as long.
		default:
			p.handOffConnLocked(c, next.Value, now)
		}
	}
}

// scheduleDialsLocked applies the scheduler's decisions, and sets reconcileTimer for its next one.
func (p *pool) scheduleDialsLocked(now clock.Instant) {
	scheduler := &p.dials.scheduler
	if p.countOpenLocked() >= p.targetSizeLocked() {
		p.dials.initialSize = 0
		p.notifyReadyWaitersLocked(nil)
	}
	if p.countFreeSlotsLocked() <= 0 && scheduler.Len() == 0 {
		return
	}
	input := p.newDialInputLocked(now)
	for {
		input.FreeSlots = p.countFreeSlotsLocked()
		input.CanAbandon = p.canAbandonLocked()
		decision := scheduler.ScheduleDials(input, now)
		p.reconcileTimer.ScheduleNoLaterThan(decision.NextDecisionAt, now)
		if decision.StartCount == 0 {
			break
		}
		if decision.Abandon != nil {
			p.abandonDialLocked(decision.Abandon)
		}
		if decision.Cancel != nil {
			p.cancelDialLocked(decision.Cancel)
		}
		for range decision.StartCount {
			p.startDialLocked(now)
		}
	}
	// To avoid an account lockout the next dial may be a minute away, so waiters get the last one's error.
	if input.WaiterCount > 0 && scheduler.InLockoutBackoff() && now < scheduler.RetryAt(true) {
		if until := p.returnExpectedUntilLocked(); now < until {
			p.reconcileTimer.ScheduleNoLaterThan(until, now)
		} else {
			p.failWaitersLocked(unwrapDialTimeout(p.dials.lastErr), now)
		}
	}
}

// newDialInputLocked describes the demand for connections to the scheduler.
func (p *pool) newDialInputLocked(now clock.Instant) dialplan.Input {
	dials := &p.dials
	openCount := p.countOpenLocked()
	checkCount := p.countResponsiveChecksLocked()
	isUnknownServer := dials.dialect == dialect.Default && openCount == 0
	mayLockAccounts := isUnknownServer || len(p.cfg.session.Classifiers) > 0
	input := dialplan.Input{
		RefillCount:                  max(p.targetSizeLocked()-openCount, dials.pendingReplacements),
		WaiterCount:                  p.countServableWaitersLocked() - checkCount,
		HasWaiters:                   p.hasWaitersLocked(),
		DeadConnCount:                p.sessions.DeadConnCount(),
		CanLockAccount:               dials.hasSeenLockout || dials.dialect.LocksAccounts || mayLockAccounts,
		IsEmbedded:                   dials.dialect.Deployment == dialect.Embedded,
		SupportsConcurrentFirstDials: dials.dialect.Deployment == dialect.Networked,
	}
	if input.WaiterCount > 0 {
		input.WaitingSince = p.waiters.Oldest().EnqueuedAt
		input.IsUrgent = len(p.active)+checkCount == 0 || p.waiters.IsDeadlineAtRisk(now)
	}
	return input
}
