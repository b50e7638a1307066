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

func (p *pool) idleDeadlineLocked(c *pooledConn) clock.Instant {
	if p.exempt.contains(c) && !p.cfg.idleTimeout.isSet {
		return clock.MaxInstant
	}
	return c.idleSince.DeadlineAfter(c.resolveTimeout(p.cfg.idleTimeout, defaultIdleTimeout))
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
	// A past idle deadline is ignored while the target size needs c, or the timer would fire continuously.
	if deadline := p.idleDeadlineLocked(c); deadline > now || p.countOpenLocked() > p.targetSizeLocked() {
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
// postpones the end of c's lifetime while many connections are being replaced.
func (p *pool) updateExpiryLocked(c *pooledConn, now clock.Instant) (reason CloseReason, isExpired bool) {
	switch {
	case p.isRetiredLocked(c):
		return p.retireReason, true
	case c.inRawTx && !p.hasReliableStateLocked(c): // It would capture other callers' writes.
		return ClosedDiscarded, true
	case c.state == stateIdle && now >= p.idleDeadlineLocked(c) && p.countOpenLocked() > p.targetSizeLocked():
		return ClosedIdle, true
	case !c.session.CanPing() && c.session.IsSuspect() && !p.exempt.contains(c):
		return ClosedSuspect, true
	case now < p.getLifetimeLocked(c).RetireAt:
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
