package pool

import (
	"time"

	"github.com/pool/pool/internal/clock"
	"github.com/pool/pool/internal/dialect"
	"github.com/pool/pool/internal/retire"
	"github.com/pool/pool/internal/session"
)

const (
	defaultMaxLifetime = 30 * time.Minute // without it, connections never follow a DNS or load balancer change
	defaultIdleTimeout = 10 * time.Minute // without it, the pool never shrinks after a spike

	// The default idle timeout is shorter beyond the most recently returned connections, and shorter still
	// after a login was refused for a session limit. Otherwise a burst would keep other processes from the server.
	surplusIdleCount, surplusIdleTimeout = 10, time.Minute
	limitedIdleCount, limitedIdleTimeout = 2, 3 * time.Second

	// lifetimeExtension is how much longer a connection lives each time that no dial could replace it.
	lifetimeExtension = time.Minute
)

// resolveTimeout returns the max lifetime or idle timeout for c. The default applies only to a known
// network driver: closing any other connection could lose an in-memory database.
func (c *pooledConn) resolveTimeout(option optional[time.Duration], defaultValue time.Duration) time.Duration {
	if c.session.Dialect().Deployment != dialect.Networked {
		defaultValue = 0
	}
	return option.or(defaultValue)
}

// getLifetimeLocked returns c.lifetime, or no limit while c is exempt from the default max lifetime.
func (p *pool) getLifetimeLocked(c *pooledConn) retire.Lifetime {
	if p.exempt.contains(c) && !p.cfg.maxLifetime.isSet && !p.isInGradualRefreshLocked(c) {
		return retire.Unlimited
	}
	return c.lifetime
}

func (p *pool) isInGradualRefreshLocked(c *pooledConn) bool {
	return p.retirement.IsInGradualRefresh(c.id) && !p.hasProtectedRawTxLocked(c)
}

// shortenLifetimeLocked makes c expire within the period of a gradual Refresh that includes it.
func (p *pool) shortenLifetimeLocked(c *pooledConn, now clock.Instant) {
	if p.isInGradualRefreshLocked(c) && c.lifetime.ExpiresAt > now.Add(retire.GradualRefreshPeriod) {
		c.lifetime = p.retirement.NewLifetime(retire.GradualRefreshPeriod, p.dials.scheduler.AvgDialDuration(), now)
	}
}

// getIdleRankLocked returns 1 for the most recently returned idle connection, 2 for the next, and so on.
func (p *pool) getIdleRankLocked(c *pooledConn) int {
	return len(p.idle) - p.searchIdleLocked(c.returnSeq)
}

// idleDeadlineLocked returns when the idle timeout closes c, if c has the given rank.
func (p *pool) idleDeadlineLocked(c *pooledConn, rank int) clock.Instant {
	timeout := defaultIdleTimeout
	switch {
	case p.exempt.contains(c):
		timeout = 0
	case rank > limitedIdleCount && c.idleSince < p.dials.sessionLimitedUntil:
		timeout = limitedIdleTimeout
	case rank > surplusIdleCount:
		timeout = surplusIdleTimeout
	}
	return c.idleSince.DeadlineAfter(c.resolveTimeout(p.cfg.idleTimeout, timeout))
}

func (p *pool) nextKeepaliveAt(c *pooledConn) clock.Instant {
	if p.cfg.keepalive == 0 || !c.session.CanPing() {
		return clock.MaxInstant
	}
	return c.lastVerifiedAt.DeadlineAfter(p.cfg.keepalive)
}

// nextMaintenanceAtLocked returns when runMaintenanceLocked must next visit the idle connection c.
func (p *pool) nextMaintenanceAtLocked(c *pooledConn, now clock.Instant) clock.Instant {
	lifetime := p.getLifetimeLocked(c)
	next := min(lifetime.ReplaceAt, lifetime.RetireAt, p.nextKeepaliveAt(c), c.session.NextMaintenanceAt())
	deadline := p.idleDeadlineLocked(c, p.countOpenLocked()) // Later returns may give c the last rank.
	if deadline <= now {
		deadline = p.idleDeadlineLocked(c, p.getIdleRankLocked(c))
	}
	// A past idle deadline is ignored while the target size needs c, or the timer would fire continuously.
	if deadline > now || p.countOpenLocked() > p.targetSizeLocked() {
		next = min(next, deadline)
	}
	return next
}

var closeReasonBySession = [...]CloseReason{
	session.Dead:       ClosedDead,
	session.Discarded:  ClosedDiscarded,
	session.HookFailed: ClosedByHook,
	session.ReadOnly:   ClosedReadOnly,
}

// decideCloseLocked reports whether c must be closed instead of reused after a dial, borrow or check.
func (p *pool) decideCloseLocked(c *pooledConn, now clock.Instant) (reason CloseReason, shouldClose bool) {
	otherOpenCount := p.countOpenLocked()
	if c.state != stateOpening {
		otherOpenCount--
	}
	switch {
	case c.session.CloseReason() == session.Dead && c.session.WasCancelled(): // The server is not at fault.
		return ClosedDiscarded, true
	case c.session.CloseReason() != session.Reusable:
		return closeReasonBySession[c.session.CloseReason()], true
	case p.isClosed:
		return ClosedWithPool, true
	case otherOpenCount >= p.maxSize && !p.isRetiredLocked(c):
		return ClosedByResize, true
	}
	return p.updateExpiryLocked(c, now)
}

// updateExpiryLocked reports whether c, although it has not failed, must not be borrowed again. It
// postpones the end of c's lifetime while dials fail, or while many connections are being replaced.
func (p *pool) updateExpiryLocked(c *pooledConn, now clock.Instant) (reason CloseReason, isExpired bool) {
	isEvictable := c.state == stateIdle && p.countOpenLocked() > p.targetSizeLocked()
	switch {
	case p.isRetiredLocked(c):
		return p.retireReason, true
	case c.inRawTx && !p.hasReliableStateLocked(c): // It would capture other callers' writes.
		return ClosedDiscarded, true
	case isEvictable && now >= p.idleDeadlineLocked(c, p.getIdleRankLocked(c)):
		return ClosedIdle, true
	case !c.session.CanPing() && c.session.IsSuspect() && !p.exempt.contains(c):
		return ClosedSuspect, true
	case now < p.getLifetimeLocked(c).RetireAt:
		return 0, false
	case !p.cfg.maxLifetime.isSet && !p.isInGradualRefreshLocked(c) && p.areDialsFailingLocked(now):
		// The new lifetime requests another replacement, whose dial shows whether the fault has ended.
		c.lifetime = p.retirement.NewLifetime(lifetimeExtension, p.dials.scheduler.AvgDialDuration(), now)
		c.hasReplacement = false
		p.maintenanceTimer.ScheduleNoLaterThan(c.lifetime.ReplaceAt, now)
		return 0, false
	}
	// Callers would wait for dials if more than half of the pool were being replaced at once.
	missingCount := p.targetSizeLocked() - p.countOpenLocked()
	replacingCount := max(p.countByState[stateOpening]+p.countByState[stateClosing], missingCount)
	if 2*replacingCount < p.sizeLimit {
		return ClosedForAge, true
	}
	isPostponed := c.lifetime.Postpone(p.dials.scheduler.AvgDialDuration(), now)
	return ClosedForAge, !isPostponed
}
