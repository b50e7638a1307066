package pool

import (
	"context"
	"slices"
	"time"

	"github.com/pool/pool/internal/clock"
	"github.com/pool/pool/internal/session"
)

// closeTask closes a driver connection.
type closeTask struct{ task }

// closeConnLocked starts closing c. Its slot stays occupied until the driver returns, so the max size
// also bounds the open sockets.
func (p *pool) closeConnLocked(c *pooledConn, reason CloseReason, now clock.Instant) {
	// A borrower whose own call broke the connection has had that error, as under database/sql.
	isBrokenByBorrower := c.state == stateActive && c.session.CloseReason() != session.Reusable
	if c.inRawTx && !isBrokenByBorrower {
		p.sessions.RecordLostRawTx()
	}
	p.setStateLocked(c, stateClosing)
	p.startCloseLocked(c, reason, p.cfg.checkTimeout, now)
}

// startCloseLocked starts the task without changing c.state.
func (p *pool) startCloseLocked(c *pooledConn, reason CloseReason, timeout time.Duration, now clock.Instant) {
	p.counters.totals.Closes[reason]++
	p.counters.recent.closes[reason].Add(now)
	p.logFaultyCloseLocked(c, reason, now)
	c.close = &closeTask{name: "closing a connection", conn: c, timeout: timeout, run: func(context.Context) error {
		err := c.session.Close()
		event := CloseEvent{
			ConnID: c.id, Reason: reason, HookErr: c.session.HookErr(), Duration: p.clock.Now().Sub(now), Err: err,
		}
		p.emit(func(o *Observer) func(CloseEvent) { return o.Close }, event)
		return err
	}}
	p.startTaskLocked(context.Background(), c.close, now)
}

// retireConnsLocked closes the connections with IDs up to maxID: idle ones now, and the others when
// they become available. A maxID of 0 closes none.
func (p *pool) retireConnsLocked(maxID uint64, reason CloseReason, now clock.Instant) {
	hasRetired := p.retirement.Retire(maxID)
	if !hasRetired {
		return
	}
	p.retireReason = reason
	for _, c := range slices.Clone(p.idle) {
		if p.isRetiredLocked(c) {
			p.closeConnLocked(c, reason, now)
		}
	}
}

// retireAllConnsLocked retires every current connection, and drops the dials requested to replace them.
func (p *pool) retireAllConnsLocked(reason CloseReason, now clock.Instant) {
	p.dials.pendingReplacements = 0
	p.retireConnsLocked(p.lastConnIDLocked(), reason, now)
}
