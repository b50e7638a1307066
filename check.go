package pool

import (
	"context"
	"slices"
	"time"

	"github.com/pool/pool/internal/clock"
	"github.com/pool/pool/internal/health"
)

// cleanupTimeLimit is how long one cleanup keeps closing cached statements. Without it, a large cache
// would make the cleanup slow, and the pool would suspect the network.
const cleanupTimeLimit = health.SlowCheckThreshold / 4

// minSlowCheckTime keeps a caller with a very short deadline from making an ordinary ping count as slow.
const minSlowCheckTime = 50 * time.Millisecond

// checkTask is a ping, session reset or cleanup. If it fails, its connection is closed. The connection
// is in stateActive while a borrower waits for the check, and in stateChecking otherwise.
type checkTask struct {
	task
	entry      health.Check[*checkTask]
	isPing     bool // success proves that the server responds
	isExempt   bool // the connection was in pool.exempt at the start
	wasCurrent bool // at the start, no connection had been found dead since this one was verified
	isConnKept bool // result: the borrower that waited may use the connection
}

func (t *checkTask) slowAt() clock.Instant { return t.startedAt.Add(health.SlowCheckThreshold) }

// isSlowForCallerLocked reports whether check is slow for a caller that has stopped waiting after waited.
// With short deadlines, many callers would otherwise time out before slowAt.
func (p *pool) isSlowForCallerLocked(check *checkTask, waited time.Duration, now clock.Instant) bool {
	threshold := max(minSlowCheckTime, p.dials.scheduler.AvgDialDuration(), waited/2)
	return now >= min(check.slowAt(), check.startedAt.Add(threshold))
}

// isCheckDue reports whether c has been unverified for longer than WithCheckAfter.
func (p *pool) isCheckDue(c *pooledConn, now clock.Instant) bool {
	return now > c.lastVerifiedAt.DeadlineAfter(p.cfg.checkAfter) && c.session.CanPing()
}

// needsPingLocked reports whether c must pass a ping before it is borrowed: its check is due, or it is
// suspect because of its last error or another connection's death. A due check is left to a driver
// whose ResetSession pings, as pgx's does, so that it costs one round trip and not two.
func (p *pool) needsPingLocked(c *pooledConn, now clock.Instant) bool {
	resetPings := c.session.ResetChecks() && c.returnSeq > 0 && !p.health.IsNetworkSuspect()
	isSuspect := (c.session.IsSuspect() || p.waits.isCheckRequested) && c.session.CanPing()
	return isSuspect || p.isCheckDue(c, now) && !resetPings
}

// countResponsiveChecksLocked returns how many running checks are expected to provide a connection soon.
// None is while one is slow, or has timed out since the server last responded.
func (p *pool) countResponsiveChecksLocked() int {
	if p.health.IsNetworkSuspect() {
		return 0
	}
	return p.countByState[stateChecking]
}

func (p *pool) startPingLocked(c *pooledConn, timeout time.Duration, now clock.Instant) {
	check := &checkTask{conn: c, timeout: timeout, run: c.session.Ping, isPing: true}
	p.startCheckLocked(context.Background(), check, now)
}

// startResetLocked runs the driver's ResetSession on the active connection c, as a ping if a check is due.
func (p *pool) startResetLocked(borrowCtx context.Context, c *pooledConn, now clock.Instant) {
	check := &checkTask{conn: c, timeout: p.cfg.checkTimeout, run: c.session.ResetAndCheck}
	check.isPing = p.isCheckDue(c, c.borrowedAt)
	if !check.isPing {
		check.run = func(ctx context.Context) error {
			c.session.Reset(ctx) // A failure shows in session.CloseReason.
			return nil
		}
	}
	p.startCheckLocked(borrowCtx, check, now)
}

// startCleanupLocked runs the return hooks and closes the evicted statements that c has pending. With
// canYield, it stops closing statements when a caller waits for a connection.
func (p *pool) startCleanupLocked(ctx context.Context, c *pooledConn, canYield bool, now clock.Instant) {
	canContinue := func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		isNeeded := p.countEligibleWaitersLocked() > 0 || c.state == stateActive
		return p.clock.Now() < now.Add(cleanupTimeLimit) && (!canYield || !isNeeded)
	}
	p.setStateLocked(c, stateChecking)
	p.startCheckLocked(ctx, &checkTask{conn: c, timeout: p.cfg.checkTimeout, run: func(ctx context.Context) error {
		c.session.RunCleanup(ctx, canContinue)
		return nil
	}}, now)
}

// startCheckLocked starts check. An idle connection moves to stateChecking, and an active one stays with
// the borrower that waits for it. completeCheckLocked gets the result.
func (p *pool) startCheckLocked(ctx context.Context, check *checkTask, now clock.Instant) {
	c := check.conn
	c.check = check
	if c.state == stateIdle {
		p.setStateLocked(c, stateChecking)
	}
	check.name = "checking a connection"
	check.isExempt = p.exempt.contains(c)
	check.wasCurrent = !c.session.HasStaleHealthGeneration()
	if ping := check.run; check.isPing {
		p.counters.totals.Checks++
		p.waits.isCheckRequested = false
		check.run = func(ctx context.Context) error {
			err := ping(ctx)
			event := CheckEvent{ConnID: c.id, Duration: p.clock.Now().Sub(now), Err: err}
			p.emit(func(o *Observer) func(CheckEvent) { return o.Check }, event)
			return err
		}
	}
	p.health.Add(&check.entry, check)
	p.slowCheckTimer.ScheduleNoLaterThan(now.Add(health.SlowCheckThreshold), now)
	p.startTaskLocked(ctx, check, now)
}

// recordRoundTripLocked records that the server has responded in the borrow or check of c that ends at now.
func (p *pool) recordRoundTripLocked(c *pooledConn, now clock.Instant) {
	// If the last call got no response, the borrow's last response may be much older than now.
	if c.session.IsResponding() {
		p.counters.lastRoundTripAt = max(p.counters.lastRoundTripAt, now)
	}
	needsRecheck := p.health.RecordRoundTrip(now)
	if needsRecheck {
		p.recheckIdleConnsLocked(now)
	}
}

// recheckIdleConnsLocked runs after a check has timed out although the server responds, as when a
// firewall drops idle connections. It pings those that have had no round trip since that check began,
// with a short timeout.
func (p *pool) recheckIdleConnsLocked(now clock.Instant) {
	for _, c := range slices.Clone(p.idle) {
		isUnverified := c.session.HasStaleHealthGeneration() && c.lastVerifiedAt < p.health.LastTimedOutStart()
		if isUnverified && c.session.CanPing() && !p.exempt.contains(c) {
			p.startPingLocked(c, min(health.SlowCheckThreshold, p.cfg.checkTimeout), now)
			p.health.MarkSlow(&c.check.entry) // It is expected to fail, so no waiter should rely on it.
		}
	}
}

// bypassOldestCheckLocked runs after a caller has timed out, and lets a dial start if the oldest check is
// slow. If no slot is free for that, it abandons a ping, as database/sql would close the connection of the
// cancelled call. It skips a stateful connection that a borrower waits for.
func (p *pool) bypassOldestCheckLocked(waited time.Duration, now clock.Instant) {
	for check := range p.health.All() {
		if check.isExempt && check.conn.state == stateActive {
			continue
		}
		if !p.isSlowForCallerLocked(check, waited, now) {
			return
		}
		if check.conn.state == stateChecking {
			p.health.MarkSlow(&check.entry)
		}
		isDialBlocked := p.countFreeSlotsLocked() <= 0 && p.countByState[stateOpening] == 0
		if check.isPing && isDialBlocked && p.canAbandonLocked() {
			check.cancel(nil)
			p.abandonTaskLocked(check, now)
		}
		return
	}
}
