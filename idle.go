package pool

import "github.com/pool/pool/internal/clock"

// maxKeyScan is how many idle connections are compared with a session key. Without it, each borrow
// from a large pool could scan all of p.idle under the mutex.
const maxKeyScan = 256

// getIdleAtLocked returns the idle connection at index in the order of WithReuseOrder.
func (p *pool) getIdleAtLocked(index int) *pooledConn {
	if p.cfg.order == LIFO {
		index = len(p.idle) - 1 - index
	}
	return p.idle[index]
}

// findIdleConnLocked returns the best idle connection for a caller with the session key, or nil.
func (p *pool) findIdleConnLocked(key string, now clock.Instant) *pooledConn {
	if len(p.idle) == 0 {
		return nil
	}
	if p.cfg.session.Key == nil {
		return p.getIdleAtLocked(0)
	}
	scanCount := min(len(p.idle), maxKeyScan)
	for index := range scanCount {
		if c := p.getIdleAtLocked(index); c.hasKey && c.key == key {
			return c
		}
	}
	// Another key must be evicted. Skip the keys that are likely to be used again soon, and prefer a
	// connection with no state to lose, and then one with no raw transaction.
	start := 0
	if p.cfg.order == LIFO && p.getIdleAtLocked(0).hasKey {
		start = min(p.keyAffinity.CountProtected(key), len(p.idle)-1)
	}
	var fallback *pooledConn
	for offset := range scanCount {
		c := p.getIdleAtLocked((start + offset) % len(p.idle))
		switch {
		case p.isReservedLocked(c, key, now):
		case !c.inRawTx && !p.exempt.contains(c):
			return c
		case fallback == nil || fallback.inRawTx && !c.inRawTx:
			fallback = c
		}
	}
	return fallback
}

// findStatefulConnLocked returns the exempt connection that database/sql would give to the next caller
// with the session key, or nil. The connection may be in a check, or need one.
func (p *pool) findStatefulConnLocked(key string, now clock.Instant) *pooledConn {
	for _, c := range p.exempt {
		if c == nil || c.key != key || c.state == stateActive {
			continue
		}
		// A retired connection closes after its check. Only a transaction waits for that, so that its COMMIT fails.
		if p.retirement.IsRetired(c.id) && !c.inRawTx {
			continue
		}
		next, last := p.findIdleConnLocked(key, now), p.returns.last
		isNewerConnIdle := next != nil && next.key == key && next.returnSeq > c.returnSeq
		isNewerConnChecking := last != c && last.state == stateChecking && last.key == key
		switch {
		case isNewerConnIdle, isNewerConnChecking:
			return nil // database/sql would give the caller the connection that was returned later.
		case p.cfg.order == FIFO && !c.inRawTx && next != nil && next != c:
			return nil // The explicit order applies, unless it would split a transaction.
		case c.state == stateIdle:
			_, isExpired := p.updateExpiryLocked(c, now)
			if isExpired {
				return nil
			}
		}
		return c
	}
	return nil
}

// shouldWaitForLastConnLocked reports whether the only caller should briefly skip the idle connections,
// because the most recently returned one is in a check. That keeps a sequential caller on one session.
func (p *pool) shouldWaitForLastConnLocked() bool {
	last := p.returns.last
	isLastInCheck := last != nil && last.state == stateChecking && !last.check.entry.IsSlow()
	isOnlyCaller := len(p.active) == 0 && p.waiters.Len() <= 1
	return isLastInCheck && isOnlyCaller && p.cfg.order == LIFO
}
