package pool

import (
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"

	"github.com/pool/pool/internal/audit"
	"github.com/pool/pool/internal/session"
)

// init gives the tests of other packages access to private state, without adding to the public API.
func init() {
	audit.AbandonedPerSlot = abandonedPerSlot
	audit.CheckInvariants = func(c driver.Connector, peakMaxSize int) error {
		return c.(*Connector).pool.checkInvariants(peakMaxSize)
	}
	audit.FormatSettings = func(c driver.Connector) string {
		cfg := c.(*Connector).pool.cfg
		cfg.variables = nil
		return fmt.Sprintf("%+v", cfg)
	}
}

func (p *pool) checkInvariants(peakMaxSize int) (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	verify := func(invariant string, isTrue bool) {
		if !isTrue {
			err = errors.Join(err, errors.New("invariant violated: "+invariant))
		}
	}
	counts := &p.countByState
	opening, checking, abandoned := counts[stateOpening], counts[stateChecking], counts[stateAbandoned]
	slotCount := p.countOpenLocked() + opening + counts[stateClosing]
	verify(fmt.Sprintf("%d occupied slots are within the max size", slotCount), slotCount <= peakMaxSize)
	verify("abandoned calls are bounded", slotCount+abandoned <= (1+abandonedPerSlot)*peakMaxSize)
	verify("no count is negative",
		min(opening, checking, abandoned, counts[stateClosing], p.dials.pendingReplacements) >= 0)
	verify("each scheduled dial is opening or abandoned", p.dials.scheduler.Len() <= opening+abandoned)
	verify("the counts match the slices", counts[stateIdle] == len(p.idle) && counts[stateActive] == len(p.active))

	backgroundCount, reservedCount := 0, 0
	for index, c := range p.active {
		verify("an active connection has its state", c.state == stateActive && c.close == nil)
		verify("active is sorted by borrowSeq", index == 0 || p.active[index-1].borrowSeq < c.borrowSeq)
		if c.isBackground {
			backgroundCount++
		}
	}
	for index, c := range p.idle {
		verify("an idle connection has its state and no task", c.state == stateIdle && c.close == nil && c.check == nil)
		verify("an idle connection is reusable",
			c.session.CloseReason() == session.Reusable && (c.inRawTx || !p.isRetiredLocked(c)))
		verify("an idle connection has no borrow state",
			!c.session.HasOpenResources() && c.session.BorrowContext() == nil && !c.isBackground)
		verify("idle is sorted by returnSeq", index == 0 || p.idle[index-1].returnSeq < c.returnSeq)
	}
	for entry := range p.waiters.All() {
		if entry.Value.hasReservedSlot {
			reservedCount++
		}
	}
	verify("background borrows and reserved slots are counted",
		backgroundCount == p.backgroundActive && reservedCount == p.waits.reservedSlotCount)
	hasUnreservedIdleConn := slices.ContainsFunc(p.idle, func(c *pooledConn) bool {
		return p.cfg.session.Key == nil || !p.exempt.contains(c)
	})
	verify("no caller waits while a connection is idle, except for a check",
		p.countServableWaitersLocked() == 0 || !hasUnreservedIdleConn || checking > 0)
	verify("only an adaptive size limit is below the max size",
		p.sizeLimit == p.maxSize || p.sizing.controller != nil && p.sizeLimit < p.maxSize)
	verify("a waiter has a connection or a dial to wait for",
		p.waiters.Len() == 0 || slotCount+abandoned > 0 || p.reconcileTimer.IsSet())
	verify("a closed pool has no idle connection and no waiter", !p.isClosed || len(p.idle)+p.waiters.Len() == 0)
	return err
}
