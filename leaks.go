package pool

import (
	"log/slog"
	"time"

	"github.com/pool/pool/internal/clock"
)

// leakRecheckInterval is the minimum time between inspections of a holder that is in a driver call.
const leakRecheckInterval = time.Second

// reportLeakLocked logs the active connection c if it has exceeded WithLeakThreshold: once while it is in a
// driver call, and once as a leak when it has been unused for that long. It returns when to call it again.
func (p *pool) reportLeakLocked(c *pooledConn, now clock.Instant) clock.Instant {
	threshold := p.cfg.leakThreshold
	if deadline := c.borrowedAt.DeadlineAfter(threshold); now < deadline {
		return deadline
	}
	leakAt := c.session.Activity.LastUsedAt().DeadlineAfter(threshold)
	switch {
	case c.isLeakReported:
	case c.session.Activity.IsInCall():
		if !c.isSlowCallReported {
			c.isSlowCallReported = true
			p.logHolderLocked("pool: a connection held beyond the leak threshold is still running a statement", c, now)
		}
		return now.DeadlineAfter(max(threshold, leakRecheckInterval))
	case now < leakAt:
		return leakAt
	default:
		c.isLeakReported = true
		p.logHolderLocked("pool: possible connection leak", c, now)
	}
	return clock.MaxInstant
}

func (p *pool) logHolderLocked(message string, c *pooledConn, now clock.Instant) {
	holder := newHolderSnapshot([]*pooledConn{c}, now).holders[0]
	stack := c.session.Activity.GetStack()
	p.mu.runAfterUnlock(func() {
		p.log.Log(slog.LevelWarn, message, slog.Uint64("conn", holder.ConnID),
			slog.String("holder", holder.formatSummary()), slog.String("stack", stack.Format()))
	})
}
