package pool

import (
	"context"
	"errors"
	"math"

	"github.com/pool/pool/internal/clock"
	"github.com/pool/pool/internal/session"
	"github.com/pool/pool/internal/sizing"
)

// sizingState connects an adaptive pool to its controller. It is zero in a fixed-size pool.
//
// pool.sizeLimit limits the active connections, not the open ones. A lower limit leaves the surplus
// idle, so that raising it again needs no dial.
type sizingState struct {
	controller *sizing.Controller
	timer      *clock.Timer
	isRunning  bool // timer is set and returns are sampled; false unless a caller has waited recently
}

// applyMaxSizeLocked derives the size limit and its bounds from p.maxSize.
func (p *pool) applyMaxSizeLocked(now clock.Instant) {
	p.sizeLimit = p.maxSize
	if p.sizing.controller != nil {
		p.sizing.controller.SetRange(min(max(minAdaptiveSize, p.cfg.minSize), p.maxSize), p.maxSize, now)
		p.setSizeLimitLocked(max(p.sizing.controller.GetLimit(), p.dials.initialSize), now)
	}
}

func (p *pool) setSizeLimitLocked(limit int, now clock.Instant) {
	p.sizing.controller.SetLimit(limit, now)
	p.sizeLimit = p.sizing.controller.GetLimit()
}

// isAtSizeLimitLocked reports whether the size limit forbids another borrow. A fixed-size pool needs no
// such test, because it has no idle connection while it is full.
func (p *pool) isAtSizeLimitLocked(activeCount int) bool {
	return p.sizeLimit < p.maxSize && activeCount >= p.sizeLimit
}

// countServableWaitersLocked returns the number of eligible waiters that the size limit admits.
func (p *pool) countServableWaitersLocked() int {
	if p.sizeLimit == p.maxSize {
		return p.countEligibleWaitersLocked()
	}
	return min(p.countEligibleWaitersLocked(), max(0, p.sizeLimit-len(p.active)))
}

// startSizingLocked starts the controller, if there is one, when a caller waits at a full pool.
func (p *pool) startSizingLocked(now clock.Instant) {
	if s := &p.sizing; s.controller != nil && !s.isRunning {
		s.isRunning = true
		s.controller.Start(now)
		s.timer.ScheduleNoLaterThan(now.Add(sizing.UpdateInterval), now)
	}
}

// recordUseTimeLocked reports the borrow of c, which is ending, to the running controller.
func (p *pool) recordUseTimeLocked(borrowCtx context.Context, c *pooledConn, now clock.Instant) {
	activeCount := len(p.active)
	hasTimedOut := borrowCtx != nil && errors.Is(borrowCtx.Err(), context.DeadlineExceeded)
	isGrowing := activeCount < p.sizeLimit && p.countEligibleWaitersLocked() > 0
	p.sizing.controller.RecordReturn(sizing.Sample{
		UseTime:     now.Sub(c.borrowedAt),
		HasFailed:   hasTimedOut || c.session.CloseReason() != session.Reusable,
		ActiveCount: activeCount,
		IsSettling:  isGrowing || activeCount > p.sizeLimit,
	}, now)
}

// updateSizeLimitLocked runs the controller once. The caller must then reconcile.
func (p *pool) updateSizeLimitLocked(now clock.Instant) {
	s := &p.sizing
	input := sizing.Input{
		IsSaturated:      p.isSaturatedLocked(),
		IsDeadlineAtRisk: p.waiters.IsDeadlineAtRisk(now.Add(sizing.Lookahead)),
		ActiveCount:      len(p.active),
		CheckingCount:    p.countByState[stateChecking],
	}
	for _, c := range p.active {
		if now.Sub(c.borrowedAt) < s.controller.GetStallTimeout() || c.check != nil {
			continue
		}
		input.SlowCount++
		if !c.session.Activity.IsInCall() {
			input.BlockedCount++
		}
	}
	s.isRunning = s.controller.Update(input, now) || p.waiters.Len() > 0
	p.sizeLimit = s.controller.GetLimit()
	if s.isRunning {
		s.timer.ScheduleNoLaterThan(now.Add(sizing.UpdateInterval), now)
	}
}

// isSaturatedLocked reports whether a higher size limit would serve a waiter.
func (p *pool) isSaturatedLocked() bool {
	isBackgroundBlocked := p.waiters.BackgroundLen() > 0 && p.countFreeBackgroundSlotsLocked() <= 0 &&
		p.backgroundActive < p.cfg.backgroundLimit.or(math.MaxInt)
	isBlocked := p.countEligibleWaitersLocked() > max(0, p.sizeLimit-len(p.active))
	return isBlocked || isBackgroundBlocked
}

// raiseSizeLimitLocked makes a slot for one more waiter, and reports whether it could. It cannot in a
// fixed-size pool, beyond the max size or WithBackgroundLimit, or while dials fail.
func (p *pool) raiseSizeLimitLocked(isBackground bool, now clock.Instant) bool {
	if p.sizing.controller == nil || p.dials.lastErr != nil && len(p.active) < p.sizeLimit {
		return false
	}
	limit := len(p.active) + p.countAbandonedOverLimitLocked() + p.waits.reservedSlotCount + 1
	if isBackground {
		backgroundCount := p.backgroundActive + min(p.waits.reservedSlotCount+1, p.waiters.BackgroundLen())
		if !p.cfg.backgroundLimit.isSet {
			limit = max(limit, (4*backgroundCount+2)/3) // the inverse of backgroundLimitLocked
		} else if backgroundCount > p.cfg.backgroundLimit.value {
			return false
		}
	}
	if limit > p.maxSize {
		return false
	}
	if limit > p.sizeLimit {
		p.setSizeLimitLocked(limit, now)
		p.reconcileTimer.ScheduleNoLaterThan(now, now)
	}
	return true
}

// raiseStalledSizeLimitLocked follows the timeout of a caller that has waited since startedAt. If no borrow has
// ended in that time, the holders run other queries than such callers, and may all be waiting for one locked table.
// One more slot lets the controller tell that from a stalled server.
func (p *pool) raiseStalledSizeLimitLocked(startedAt clock.Instant, isBackground bool, now clock.Instant) {
	if startedAt > p.returns.lastAt {
		p.raiseSizeLimitLocked(isBackground, now)
	}
}

// lowerUnusedSizeLimitLocked follows an idle timeout, so that the limit of a past load does not apply
// to the next one.
func (p *pool) lowerUnusedSizeLimitLocked(now clock.Instant) {
	if p.sizing.controller != nil && p.countOpenLocked() < p.sizeLimit {
		p.setSizeLimitLocked(p.countOpenLocked(), now)
	}
}
