package pool

import (
	"context"
	"errors"
	"time"

	"github.com/pool/pool/internal/clock"
	"github.com/pool/pool/internal/dialect"
	"github.com/pool/pool/internal/waitqueue"
)

const (
	// defaultMaxWait is how long a caller with no deadline waits while no connection is returned.
	// Without it, a connection leak would block such callers indefinitely.
	defaultMaxWait = 30 * time.Second
	// noProgressTimeout is how long waiters rely on active connections while none is borrowed or returned.
	// Without it, one long-held sql.Conn would hide the dial error during an outage.
	noProgressTimeout = 1500 * time.Millisecond
)

// borrowRequest describes a caller that needs a connection.
type borrowRequest struct {
	ctx          context.Context
	key          string // result of WithSessionKey's function
	isBackground bool
	startedAt    clock.Instant

	conn      *pooledConn // the last connection that it was given, or nil
	borrowSeq int64       // of that borrow
}

// waiter is a queued borrowRequest. pool.mu guards it until done is closed, so a caller whose context
// ends finds it either queued or completed.
type waiter struct {
	borrowRequest
	entry waitqueue.Entry[*waiter]
	// hasReservedSlot is set if a dial or a check can serve the waiter without any return. Those have
	// their own timeouts, so WithMaxWait and WithMaxWaiters do not apply.
	hasReservedSlot bool
	fullSince       clock.Instant // when it began to wait at a full pool, or MaxInstant

	done chan struct{} // closed when conn or err is set
	err  error
}

// waitState is the state of the waiters apart from their order, which is in pool.waiters.
type waitState struct {
	reservedSlotCount int            // waiters with hasReservedSlot
	readyWaiters      []chan<- error // blocked WaitReady calls
	healthCallCount   int            // CheckHealth calls in progress
	isCheckRequested  bool           // one of them needs the check query to run on the next available connection
	taskEnded         chan struct{}  // if not nil, closed when the next task ends, to wake those calls
	latestDeadline    clock.Instant  // among the callers since the last time that none waited
	lastFailedAt      clock.Instant  // when a waiter last got an error
}

// recordDeadlineLocked updates latestDeadline, up to which a dial may exceed the default connect timeout.
func (p *pool) recordDeadlineLocked(deadline clock.Instant) {
	if !p.hasWaitersLocked() {
		p.waits.latestDeadline = 0
	}
	if deadline != clock.MaxInstant {
		p.waits.latestDeadline = max(p.waits.latestDeadline, deadline)
	}
}

// enqueueLocked queues a request, or rejects it for WithMaxWaiters or WithMaxWait(0). A retry goes to
// the front with a reserved slot, because the connection that it was given has freed one.
func (p *pool) enqueueLocked(request *borrowRequest, isRetry bool, now clock.Instant) *waiter {
	w := &waiter{borrowRequest: *request, fullSince: clock.MaxInstant, done: make(chan struct{})}
	w.entry = waitqueue.Entry[*waiter]{
		Value: w, EnqueuedAt: w.startedAt, Deadline: p.clock.Deadline(w.ctx), Background: w.isBackground,
	}
	p.recordDeadlineLocked(w.entry.Deadline)

	// blockedCount is the number of waiters ahead that need a return. If negative, a slot is left for w.
	blockedCount := p.waiters.Len() - p.countReservableSlotsLocked(now)
	if w.isBackground {
		blockedCount = max(blockedCount, p.waiters.BackgroundLen()-max(0, p.countFreeBackgroundSlotsLocked()))
	} else {
		blockedCount -= p.waiters.BackgroundLen()
	}
	p.waiters.Push(&w.entry, isRetry)
	switch {
	case isRetry || blockedCount < 0:
		w.hasReservedSlot = true
		p.waits.reservedSlotCount++
	case blockedCount >= p.cfg.maxWaiters:
		p.rejectWaiterLocked(w, "WithMaxWaiters", now)
	default:
		p.startMaxWaitLocked(w, now)
	}
	return w
}

// completeWaiterLocked removes w from the queue and wakes it with c or err.
func (p *pool) completeWaiterLocked(w *waiter, c *pooledConn, err error, now clock.Instant) {
	p.waiters.Remove(&w.entry)
	if w.hasReservedSlot {
		p.waits.reservedSlotCount--
	}
	if err != nil {
		p.waits.lastFailedAt = now
	}
	if now > w.fullSince {
		p.counters.totals.WaitDuration += now.Sub(w.fullSince)
	}
	w.conn, w.err = c, err
	close(w.done)
}

// rejectWaiterLocked fails w because of option, unless an adaptive pool can reserve a slot for it.
func (p *pool) rejectWaiterLocked(w *waiter, option string, now clock.Instant) {
	p.startSizingLocked(now)
	isRaised := p.raiseSizeLimitLocked(w.isBackground, now)
	if isRaised {
		w.hasReservedSlot = true
		p.waits.reservedSlotCount++
		return
	}
	p.countTimeoutLocked(now)
	p.completeWaiterLocked(w, nil, p.newLimitErrorLocked(w, nil, option, now), now)
}

func (p *pool) failWaitersLocked(err error, now clock.Instant) {
	for entry := range p.waiters.All() {
		p.completeWaiterLocked(entry.Value, nil, err, now)
	}
}

func (p *pool) notifyReadyWaitersLocked(err error) {
	for _, result := range p.waits.readyWaiters {
		result <- err // The channel has a buffer of 1.
	}
	p.waits.readyWaiters = nil
}

// countReservableSlotsLocked returns how many waiters can be served without any return. While dials
// fail, all free slots together count as one, and only if a dial is running or allowed.
func (p *pool) countReservableSlotsLocked(now clock.Instant) int {
	slotCount := max(0, p.sizeLimit-len(p.active)-p.countAbandonedOverLimitLocked())
	if p.dials.lastErr == nil || len(p.active) == 0 {
		return slotCount
	}
	usableCount := len(p.idle) + p.countByState[stateChecking]
	canDial := now >= p.dials.scheduler.RetryAt(true)
	if canDial || p.dials.scheduler.Len() > 0 {
		usableCount++
	}
	return min(slotCount, usableCount)
}

// revokeReservationsLocked starts the max wait of the waiters whose slots were lost to a failing dial,
// a lower max size or another caller. The oldest waiters keep the slots that remain.
func (p *pool) revokeReservationsLocked(now clock.Instant) {
	if p.waits.reservedSlotCount == 0 {
		return
	}
	p.revokeBackgroundReservationsLocked(now)
	slotCount, keptCount := p.countReservableSlotsLocked(now), 0
	for entry := range p.waiters.All() {
		switch w := entry.Value; {
		case p.waits.reservedSlotCount <= slotCount:
			return
		case !w.hasReservedSlot:
		case keptCount < slotCount:
			keptCount++
		default:
			p.revokeReservationLocked(w, now)
		}
	}
}

// revokeBackgroundReservationsLocked does the same for the waiters that the background limit now blocks.
func (p *pool) revokeBackgroundReservationsLocked(now clock.Instant) {
	slotCount := p.countFreeBackgroundSlotsLocked()
	for entry := range p.waiters.Level(true, false) {
		if !entry.Value.hasReservedSlot {
			return // Slots are reserved in queue order.
		}
		slotCount--
		if slotCount < 0 {
			p.revokeReservationLocked(entry.Value, now)
		}
	}
}

func (p *pool) revokeReservationLocked(w *waiter, now clock.Instant) {
	w.hasReservedSlot = false
	p.waits.reservedSlotCount--
	p.startMaxWaitLocked(w, now)
}

func (p *pool) startMaxWaitLocked(w *waiter, now clock.Instant) {
	deadline := p.maxWaitDeadlineLocked(w)
	if now >= deadline {
		p.rejectWaiterLocked(w, "WithMaxWait", now)
		return
	}
	w.fullSince = now
	p.startSizingLocked(now)
	p.counters.totals.Waits++
	p.maxWaitTimer.ScheduleNoLaterThan(deadline, now)
}

// maxWaitDeadlineLocked returns when WithMaxWait rejects w. Deadlines increase in queue order, so one
// shared timer is enough and no waiter allocates its own.
func (p *pool) maxWaitDeadlineLocked(w *waiter) clock.Instant {
	switch maxWait := p.cfg.maxWait; {
	case maxWait.isSet && maxWait.value == 0:
		return w.startedAt
	case maxWait.isSet:
		return w.startedAt.DeadlineAfter(maxWait.value)
	case w.entry.Deadline != clock.MaxInstant:
		return clock.MaxInstant
	}
	return max(w.startedAt, p.returns.lastAt).Add(defaultMaxWait)
}

// expireWaitersLocked rejects the waiters whose max wait has passed. It is maxWaitTimer's function.
// Without WithMaxWait it visits only the waiters that have no deadline.
func (p *pool) expireWaitersLocked(now clock.Instant) {
	for _, isBackground := range [...]bool{false, true} {
		for entry := range p.waiters.Level(isBackground, !p.cfg.maxWait.isSet) {
			if entry.Value.hasReservedSlot {
				continue
			}
			if deadline := p.maxWaitDeadlineLocked(entry.Value); now < deadline {
				p.maxWaitTimer.ScheduleNoLaterThan(deadline, now)
				break
			}
			p.rejectWaiterLocked(entry.Value, "WithMaxWait", now)
		}
	}
}

// returnExpectedUntilLocked returns until when waiters should wait for an open connection instead of
// receiving a dial error.
func (p *pool) returnExpectedUntilLocked() clock.Instant {
	switch {
	case len(p.idle) > 0 && !p.health.IsNetworkSuspect(), p.countResponsiveChecksLocked() > 0:
		return clock.MaxInstant
	case len(p.active) == 0:
		return clock.MinInstant
	case p.dials.lastErrClass == dialect.TooManySessions: // The server is up, so this is a full pool.
		return clock.MaxInstant
	}
	return p.returns.lastProgressAt.Add(noProgressTimeout)
}

// failWaitersForDialLocked gives the error of the failed dial d to the waiters that have no open
// connection and no other dial to wait for.
func (p *pool) failWaitersForDialLocked(d *dialTask, now clock.Instant) {
	scheduler := &p.dials.scheduler
	isTimeout := now >= d.startedAt.DeadlineAfter(d.timeout)
	isReturnExpected := now < p.returnExpectedUntilLocked()
	isOtherDialExpected := !isTimeout && scheduler.HasUnstalledDial(now)
	// A connection that was returned since d started may have been closed, so the next dial may succeed.
	mayHaveFreedSession := p.dials.lastErrClass == dialect.TooManySessions && p.returns.lastAt > d.startedAt
	if isReturnExpected || isOtherDialExpected || mayHaveFreedSession {
		return
	}
	// In the first second of failures only some waiters fail, because the fault may be transient.
	remainingCount := scheduler.MaxWaitersToFail(p.sizeLimit, now.Sub(d.startedAt), d.backoff, now)
	// The default connect timeout fails only the callers that have no deadline of their own.
	isDefaultTimeout := isTimeout && !p.cfg.connectTimeout.isSet
	stalledCount := scheduler.Len()
	for _, isBackground := range [...]bool{false, true} {
		for entry := range p.waiters.Level(isBackground, isDefaultTimeout) {
			if entry.EnqueuedAt > d.startedAt || remainingCount == 0 {
				break // The server may have recovered since d started, so later waiters get another dial.
			}
			// Under database/sql each stalled dial would still have its caller, so as many keep waiting.
			stalledCount--
			hasStalledDial := !isTimeout && stalledCount >= 0 && entry.EnqueuedAt <= scheduler.OldestStart()
			if !hasStalledDial {
				p.completeWaiterLocked(entry.Value, nil, d.err, now)
				remainingCount--
			}
		}
	}
}

func (p *pool) newWaitErrorLocked(cause error, waited time.Duration) *waitError {
	err := &waitError{
		waited:        waited,
		cause:         cause,
		dialErr:       p.dials.lastErr,
		isHookFailing: p.dials.scheduler.IsHookFailing(),
		maxSize:       p.maxSize,
		sizeLimit:     p.sizeLimit,
		active:        len(p.active),
		idle:          len(p.idle),
		opening:       p.countByState[stateOpening],
		waiting:       p.waiters.Len(),
		abandoned:     p.countByState[stateAbandoned],
	}
	// Slow dials are the cause if they keep at least half of the slots from being active.
	if scheduler := &p.dials.scheduler; scheduler.Len() > 0 && len(p.active) <= p.sizeLimit/2 {
		age := p.clock.Now().Sub(scheduler.OldestStart())
		spansWait := errors.Is(cause, context.DeadlineExceeded) && age >= waited
		if spansWait || age >= scheduler.StallTimeout() {
			err.dialAge = age
		}
	}
	return err
}

// newNotReadyErrorLocked is for a caller whose context ended with the error cause while the pool was
// not full. It returns cause itself, as database/sql would, unless dials or hooks are failing.
func (p *pool) newNotReadyErrorLocked(cause error, waited time.Duration) error {
	err := p.newWaitErrorLocked(cause, waited)
	if err.dialErr != nil || err.isHookFailing {
		return err
	}
	if err.dialAge >= p.dials.scheduler.StallTimeout() { // Nothing else is logged until the connect timeout.
		p.recordWaitErrorLocked(err, p.clock.Now())
	}
	return cause
}

// newLimitErrorLocked returns an ErrLimitReached for w. limit names the setting that ended the wait.
func (p *pool) newLimitErrorLocked(w *waiter, cause error, limit string, now clock.Instant) error {
	// Under overload every caller gets this error, so a large pool reuses one snapshot for a few milliseconds.
	const holdersPerMillisecond = 64
	maxAge := time.Duration(len(p.active)/holdersPerMillisecond) * time.Millisecond
	if last := p.counters.holders; last == nil || now.Sub(last.takenAt) >= maxAge {
		p.counters.holders = newHolderSnapshot(p.active, now)
	}
	err := p.newWaitErrorLocked(cause, now.Sub(w.startedAt))
	err.limit, err.holders = limit, p.counters.holders
	if w.isBackground && p.countFreeBackgroundSlotsLocked() <= 0 {
		err.backgroundLimit = p.backgroundLimitLocked()
	}
	p.recordWaitErrorLocked(err, now)
	return err
}
