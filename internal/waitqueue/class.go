package waitqueue

import (
	"time"

	"github.com/pool/pool/internal/clock"
	"github.com/pool/pool/internal/list"
)

// pauseAllowance is the time reserved for a brief pause of the process. With more, the backlog of a cold
// start would fail waiters that FIFO order could still serve.
const pauseAllowance = 250 * time.Millisecond

// deadlineClass holds the waiters whose timeouts are within a factor of two.
type deadlineClass[T any] struct {
	// Each list is oldest first. inProgress waiters have had a grant under the same deadline. deferred waiters
	// were pending until too little of their time remained.
	inProgress, pending, deferred list.List[*Entry[T]]

	minTimeout        time.Duration // shortest request timeout since the class was last empty
	avgUseTime        time.Duration // moving average of the time from grant to return
	avgRequestUseTime time.Duration // moving average of a request's total use time so far
	virtualTime       time.Duration // weighted sum of its use times; the lowest goes next
}

func (c *deadlineClass[T]) len() int { return c.inProgress.Len() + c.pending.Len() + c.deferred.Len() }

// getOldestEntries returns the front of each list, or nil for an empty one.
func (c *deadlineClass[T]) getOldestEntries() [3]*Entry[T] {
	return [...]*Entry[T]{c.inProgress.Front(), c.pending.Front(), c.deferred.Front()}
}

// isDeadlineAtRisk reports whether a quarter of some waiter's timeout has passed, counted from the start
// of its request or from since, whichever is earlier.
func (c *deadlineClass[T]) isDeadlineAtRisk(since, now clock.Instant) bool {
	for _, e := range c.getOldestEntries() {
		if e != nil && now.Sub(min(since, e.request.startedAt)) >= e.requestTimeout()/4 {
			return true
		}
	}
	return false
}

// next prefers a request in progress, whose earlier queries would otherwise be wasted, and then the oldest
// waiter with minRemainingTime left. The others would be cancelled during their query, which closes the
// connection on most drivers, so among them the newest goes first.
func (c *deadlineClass[T]) next(now clock.Instant) *Entry[T] {
	switch newest := c.inProgress.Back(); {
	case newest == nil:
	case newest.classIndex == loopClass:
		return c.inProgress.Front()
	default:
		return newest // Some requests then finish. In FIFO order, all would miss their deadlines together.
	}
	maxWait := c.minTimeout - c.minRemainingTime()
	for e := range c.pending.All() {
		if e.Deadline == clock.MaxInstant || now.Sub(e.EnqueuedAt) <= maxWait {
			return e
		}
		e.moveTo(&c.deferred)
	}
	return c.deferred.Back()
}

// minRemainingTime returns the time that a waiter needs to be served in FIFO order. It allows for slower
// than average requests. A short timeout needs half, up to pauseAllowance.
func (c *deadlineClass[T]) minRemainingTime() time.Duration {
	return max(2*c.avgRequestUseTime, c.minTimeout/4, min(c.minTimeout/2, pauseAllowance))
}

// canFinish reports whether e has time for an average borrow. A waiter with three quarters of its timeout
// left always qualifies, or a class could never show that its use time has fallen.
func (c *deadlineClass[T]) canFinish(e *Entry[T], now clock.Instant) bool {
	return e.Deadline.Sub(now) >= min(c.avgUseTime, e.requestTimeout()-e.requestTimeout()/4)
}

func updateAverage(mean *time.Duration, sample time.Duration) {
	if *mean == 0 {
		*mean = sample
	}
	*mean += (sample - *mean) / 8
}
