package pool

import (
	"context"
	"slices"
	"time"

	"github.com/pool/pool/internal/clock"
)

// runMaintenanceLocked closes expired connections, starts keepalives, cleanups and replacement dials, and
// reports leaks. It is maintenanceTimer's function, and sets that timer only if more work will be due.
func (p *pool) runMaintenanceLocked(now clock.Instant) {
	p.requestReplacementsLocked(now)
	next := p.unblockFirstCallsLocked(now)
	for _, c := range p.active {
		nextReportAt := p.reportLeakLocked(c, now)
		next = min(next, p.getLifetimeLocked(c).ReplaceAt, nextReportAt)
	}
	for _, c := range slices.Clone(p.idle) {
		reason, isExpired := p.updateExpiryLocked(c, now)
		switch {
		case isExpired:
			p.closeConnLocked(c, reason, now)
			if reason == ClosedIdle {
				p.lowerUnusedSizeLimitLocked(now)
			}
		case now >= p.nextKeepaliveAt(c):
			p.startPingLocked(c, p.cfg.checkTimeout, now)
		case now >= c.session.NextMaintenanceAt():
			p.startCleanupLocked(context.Background(), c, true, now)
		default:
			next = min(next, p.nextMaintenanceAtLocked(c, now))
		}
	}
	// A run visits every connection, so the minimum interval grows with their number.
	minInterval := time.Duration(p.countOpenLocked()) * time.Microsecond
	p.maintenanceTimer.ScheduleNoLaterThan(max(next, now.Add(minInterval)), now)
	p.reconcileLocked(now)
}

// requestReplacementsLocked requests a dial for each connection that is about to reach its lifetime and
// is recently used or needed for the target size. No caller then waits for the replacement.
func (p *pool) requestReplacementsLocked(now clock.Instant) {
	remainingCount := p.countOpenLocked() + p.dials.pendingReplacements // once the due connections have retired
	var due []*pooledConn
	for _, c := range slices.Concat(p.idle, p.active) {
		if lifetime := p.getLifetimeLocked(c); c.hasReplacement && lifetime.RetireAt != clock.MaxInstant {
			remainingCount--
		} else if now >= lifetime.ReplaceAt {
			due = append(due, c)
		}
	}
	recentUseWindow := p.cfg.maxLifetime.or(defaultMaxLifetime) / 4
	for _, c := range due {
		isInUse := c.state == stateActive || c.returnSeq > 0 && now < c.idleSince.DeadlineAfter(recentUseWindow)
		c.lifetime.ReplaceAt = clock.MaxInstant
		c.hasReplacement = isInUse || remainingCount <= p.targetSizeLocked()
		if c.hasReplacement {
			// While no dial is allowed, extended lifetimes repeat their requests.
			p.dials.pendingReplacements = min(p.dials.pendingReplacements+1, p.countOpenLocked())
		} else {
			remainingCount--
		}
	}
}

// CleanUpIdleConns closes the stale statements of all idle connections, and waits for that until ctx
// ends. A session calls it when the server's limit on prepared statements is reached.
func (p *pool) CleanUpIdleConns(ctx context.Context) {
	var cleanups []*checkTask
	p.mu.Lock()
	for _, c := range slices.Clone(p.idle) {
		if c.session.NextMaintenanceAt() != clock.MaxInstant {
			p.startCleanupLocked(context.Background(), c, false, p.clock.Now())
			cleanups = append(cleanups, c.check)
		}
	}
	p.mu.Unlock()
	for _, cleanup := range cleanups {
		waitForDone(ctx, cleanup.done)
	}
}
