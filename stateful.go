package pool

import (
	"slices"

	"github.com/pool/pool/internal/clock"
)

// A connection is stateful if the application has left state in its session, such as a SET or a BEGIN sent
// as SQL. database/sql keeps two idle connections indefinitely, so a sequential program always gets such a
// session again, and the pool must not lose it either. With three or more connections in use at once,
// database/sql closes some and shuffles the rest, so no program can rely on state from before that time.

// copySessionStateLocked updates c from its session after a borrow or a check.
func (p *pool) copySessionStateLocked(c *pooledConn) {
	c.key, c.hasKey = c.session.Key()
	c.inRawTx = c.session.InRawTx()
	c.stateSeq = c.session.GetStateSeq()
}

// hasReliableStateLocked reports whether c is stateful, and has seen no concurrent use of the pool since.
func (p *pool) hasReliableStateLocked(c *pooledConn) bool {
	return c.stateSeq > 0 && c.stateSeq >= p.concurrentSinceSeq
}

// updateExemptionLocked makes c, which its borrower has just used, the latest exempt connection if its
// state is reliable.
func (p *pool) updateExemptionLocked(c *pooledConn, now clock.Instant) {
	p.copySessionStateLocked(c)
	if !p.hasReliableStateLocked(c) {
		return
	}
	p.exempt.remove(c)
	if p.exempt[1] != nil {
		p.maintenanceTimer.ScheduleNoLaterThan(now, now) // The default timeouts apply to exempt[1] again.
	}
	p.exempt = exemptConns{c, p.exempt[0]}
}

// recordConcurrencyLocked runs after each borrow. It ends the exemption of any state that is older than
// three of the active connections' borrows.
func (p *pool) recordConcurrencyLocked(now clock.Instant) {
	thirdNewest := len(p.active) - 1 - len(p.exempt)
	if thirdNewest < 0 {
		return
	}
	p.concurrentSinceSeq = max(p.concurrentSinceSeq, p.active[thirdNewest].borrowSeq)
	for _, c := range slices.Backward(p.exempt[:]) {
		if c != nil && !p.hasReliableStateLocked(c) {
			p.exempt.remove(c)
			p.maintenanceTimer.ScheduleNoLaterThan(now, now)
		}
	}
}

// hasProtectedRawTxLocked reports whether c outlives a Refresh or a rotation, until its raw transaction ends.
func (p *pool) hasProtectedRawTxLocked(c *pooledConn) bool { return c.inRawTx && p.exempt.contains(c) }

// isRetiredLocked reports whether a Refresh, a rotation or a failover requires c to be closed.
func (p *pool) isRetiredLocked(c *pooledConn) bool {
	return p.retirement.IsRetired(c.id) && (p.retireReason != ClosedByRefresh || !p.hasProtectedRawTxLocked(c))
}

// isReservedLocked reports whether a caller with the session key must leave c to the key whose state it
// has, because another connection can be opened. On an embedded database, that may be an empty one.
func (p *pool) isReservedLocked(c *pooledConn, key string, now clock.Instant) bool {
	if c.key == key || !p.exempt.contains(c) || !c.session.IsNetworked() && !c.inRawTx {
		return false
	}
	hasSlot := p.countOpenLocked()+p.countAbandonedOverLimitLocked() < p.maxSize
	return hasSlot && !p.areDialsFailingLocked(now)
}

// HasRawTxOfOtherKey reports whether an available connection is in a raw transaction of another session key.
func (p *pool) HasRawTxOfOtherKey(key string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.ContainsFunc(p.exempt[:], func(c *pooledConn) bool {
		return c != nil && c.state != stateActive && c.inRawTx && c.key != key
	})
}
