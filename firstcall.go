package pool

import (
	"context"
	"slices"
	"time"

	"github.com/pool/pool/internal/clock"
	"github.com/pool/pool/internal/health"
)

// PgBouncer in session mode accepts more logins than it has server sessions, and blocks the first call of each
// further connection until another is closed. database/sql closes all but two idle connections, which ends that
// wait. This pool keeps them, so it must end the wait itself.

// firstCallPollInterval is the minimum time between inspections of a connection's first call.
const firstCallPollInterval = 100 * time.Millisecond

// runFirstReset runs pgx's first ResetSession, which pings. It returns errRetryBorrow if ctx ends first, or
// if unblockFirstCallsLocked cancels it.
func (p *pool) runFirstReset(ctx context.Context, c *pooledConn) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	p.setCancelReset(c, cancel)
	defer p.setCancelReset(c, nil)
	err := c.session.RunFirstReset(ctx)
	if err != nil && ctx.Err() != nil {
		return errRetryBorrow
	}
	return err
}

func (p *pool) setCancelReset(c *pooledConn, cancel context.CancelFunc) {
	p.mu.Lock()
	defer p.mu.Unlock()
	c.cancelReset = cancel
}

// unblockFirstCallsLocked gives one idle connection's server session to each first call that is slow. It
// returns when to call it again.
func (p *pool) unblockFirstCallsLocked(now clock.Instant) clock.Instant {
	next := clock.MaxInstant
	slowResetTime := max(firstCallPollInterval, 2*p.dials.scheduler.AvgDialDuration())
	// Only a connection that has been used holds a server session.
	usedIdle := slices.DeleteFunc(slices.Clone(p.idle), func(c *pooledConn) bool {
		return c.returnSeq < 0 || p.exempt.contains(c)
	})
	for _, c := range p.active {
		isUnanswered := c.cancelReset != nil || c.session.Activity.LastRoundTripAt() == clock.MinInstant
		if !c.mayBeQueued || !isUnanswered {
			continue
		}
		age := now.Sub(c.borrowedAt)
		next = min(next, now.Add(max(firstCallPollInterval, age/8)))
		hasSurplus := len(usedIdle) > limitedIdleCount && p.countOpenLocked() > p.targetSizeLocked()
		switch {
		case c.cancelReset != nil && len(usedIdle) > 0 && age >= slowResetTime:
			c.cancelReset() // No statement has been sent, so the borrower can take the idle connection.
		case c.session.Activity.IsInCall() && hasSurplus && age >= health.SlowCheckThreshold:
			p.closeConnLocked(usedIdle[0], ClosedIdle, now) // If the statement is only slow, this costs one login.
		default:
			continue
		}
		c.mayBeQueued = false
		usedIdle = usedIdle[1:]
	}
	return next
}
