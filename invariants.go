package pool

import (
	"database/sql/driver"
	"errors"
	"fmt"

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
	assertInvariant := func(isTrue bool, invariant string) {
		if !isTrue {
			err = errors.Join(err, errors.New("invariant violated: "+invariant))
		}
	}
	opening, checking, abandoned := p.countByState[stateOpening], p.countByState[stateChecking], p.countByState[stateAbandoned]
	slotCount := p.countOpenLocked() + opening + p.countByState[stateClosing]
	assertInvariant(slotCount <= peakMaxSize, fmt.Sprintf("%d occupied slots are within the max size", slotCount))
	assertInvariant(slotCount+abandoned <= (1+abandonedPerSlot)*peakMaxSize, "abandoned calls are bounded")
	assertInvariant(min(opening, checking, abandoned, p.countByState[stateClosing], p.dials.pendingReplacements) >= 0, "no count is negative")
	assertInvariant(p.dials.scheduler.Len() <= opening+abandoned, "each scheduled dial is opening or abandoned")
	assertInvariant(p.countByState[stateIdle] == len(p.idle) && p.countByState[stateActive] == len(p.active), "the counts match the slices")

	backgroundCount, reservedCount := 0, 0
	for index, c := range p.active {
		assertInvariant(c.state == stateActive && c.close == nil && c.activeIndex == index, "an active connection has its state and index")
		if c.isBackground {
			backgroundCount++
		}
	}
	for index, c := range p.idle {
		assertInvariant(c.state == stateIdle && c.close == nil && c.check == nil, "an idle connection has its state and no task")
		assertInvariant(c.session.CloseReason() == session.Reusable && !p.retirement.IsRetired(c.id), "an idle connection is reusable")
		assertInvariant(!c.session.HasOpenResources() && c.session.BorrowContext() == nil && !c.isBackground, "an idle connection has no borrow state")
		assertInvariant(index == 0 || p.idle[index-1].returnSeq < c.returnSeq, "idle is sorted by returnSeq")
	}
	for entry := range p.waiters.All() {
		if entry.Value.hasReservedSlot {
			reservedCount++
		}
	}
	assertInvariant(backgroundCount == p.backgroundActive && reservedCount == p.waits.reservedSlotCount, "background borrows and reserved slots are counted")
	assertInvariant(p.countServableWaitersLocked() == 0 || len(p.idle) == 0 || checking > 0, "no caller waits while a connection is idle, except for a check")
	assertInvariant(p.sizeLimit == p.maxSize || p.sizing.controller != nil && p.sizeLimit < p.maxSize, "only an adaptive size limit is below the max size")
	assertInvariant(p.waiters.Len() == 0 || slotCount+abandoned > 0 || p.reconcileTimer.IsSet(), "a waiter has a connection or a dial to wait for")
	assertInvariant(!p.isClosed || len(p.idle)+p.waiters.Len() == 0, "a closed pool has no idle connection and no waiter")
	return err
}
