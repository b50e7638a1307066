package pool

import (
	"slices"

	"github.com/pool/pool/internal/clock"
)

// exemptConns holds the two most recently returned stateful connections, latest first.
// database/sql keeps two idle connections without any timeout, so the pool's default
// timeouts do not apply to these.
type exemptConns [2]*pooledConn

func (e *exemptConns) contains(c *pooledConn) bool { return e[0] == c || e[1] == c }

func (e *exemptConns) remove(c *pooledConn) {
	if i := slices.Index(e[:], c); i >= 0 {
		e[i], e[1] = e[1], nil
	}
}

// recordSessionStateLocked copies the session's state to c, where it can be read
// while a check holds the session, and ends the exemption of a session without state.
func (p *pool) recordSessionStateLocked(c *pooledConn) (isStateful bool) {
	c.place.Key, c.place.HasKey = c.session.Key()
	c.inRawTx = c.session.InRawTx()
	if isStateful = c.session.IsStateful(); !isStateful {
		p.exempt.remove(c)
	}
	return isStateful
}

// exemptConnLocked makes c the latest exempt connection.
func (p *pool) exemptConnLocked(c *pooledConn, now clock.Instant) {
	p.exempt.remove(c)
	if p.exempt[1] != nil {
		p.maintenanceTimer.ScheduleNoLaterThan(now, now) // Its default timeouts apply again.
	}
	p.exempt = exemptConns{c, p.exempt[0]}
}

// findStatefulConnLocked returns the exempt connection that database/sql would give to
// the next caller with this key, or nil. It may be in a check, or need one.
func (p *pool) findStatefulConnLocked(key string, now clock.Instant) *pooledConn {
	for _, c := range p.exempt {
		if c == nil || c.place.Key != key || c.state != stateIdle && c.state != stateChecking {
			continue
		}
		next, last := p.idle.NextFor(key), p.returns.last
		switch {
		case next != nil && next.Key == key && next.Order > c.place.Order, last != c && last.state == stateChecking && last.place.Key == key:
			return nil
		case p.cfg.order == FIFO && !c.inRawTx && next != nil && next.Value != c:
			return nil
		case c.state == stateIdle:
			if _, isExpired := p.expiryLocked(c, now); isExpired {
				return nil
			}
		}
		return c
	}
	return nil
}
