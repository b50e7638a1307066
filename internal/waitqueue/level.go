package waitqueue

import (
	"cmp"
	"iter"
	"math/bits"
	"time"

	"github.com/pool/pool/internal/clock"
	"github.com/pool/pool/internal/list"
)

// A waiter's class index is the bit length of its request's timeout, or one of these.
const (
	noDeadlineClass = iota
	// loopClass is for a deadline with over loopGrantThreshold grants, which belongs to a loop and not to a
	// request. Without it, a long loop would always be served first as a request in progress.
	loopClass
	firstTimedClass

	loopGrantThreshold = 20
)

const (
	// lowPriorityWeight multiplies the cost of a class whose own deadlines are not at risk, so it gets a fifth
	// of the time beside one whose are. Without it, long jobs would make short requests time out.
	lowPriorityWeight = 4
	// timeoutPenalty multiplies the time that a missed deadline wastes: the request's earlier queries, or the
	// dial after a cancellation. Without it, a class that cannot meet its deadlines keeps its full share.
	timeoutPenalty = 4 * lowPriorityWeight
	// initialUseTime is a class's assumed use time until one is measured. Without it, a new class of long
	// queries would have no cost, and take every connection.
	initialUseTime = time.Second
	// maxUseTimeRatio caps one measured use time, as a multiple of the estimate. Without it, one borrow that
	// was blocked by a stall or a lock would starve its class for a long time.
	maxUseTimeRatio = 16
)

// priorityLevel is FIFO until a deadline is at risk. Then the class with the lowest virtual time goes
// next. The classes share use time, because an equal number of grants would favor the longest queries.
type priorityLevel[T any] struct {
	entries        list.List[*Entry[T]]
	classes        [64]deadlineClass[T]
	nonEmptyMask   uint64        // bit i is set if classes[i] has waiters
	virtualTime    time.Duration // of the last grant; a class that was empty starts here
	maxVirtualTime time.Duration // the highest of any class
}

// Grant describes a borrow by a caller that had to wait. The zero value stands for any other borrow.
type Grant struct {
	isSet, isBackground      bool
	classIndex, queryNumber  int           // queryNumber counts the grants of its request, from 1
	weight, estimatedUseTime time.Duration // their product was added to the virtual time of the class

	grantedAt, deadline clock.Instant
}

// requestTimeout returns the time from the request's first wait to its deadline.
func (e *Entry[T]) requestTimeout() time.Duration { return max(0, e.Deadline.Sub(e.request.startedAt)) }

func (e *Entry[T]) moveTo(target *list.List[*Entry[T]]) {
	e.classList.Remove(&e.classElement)
	e.classList = target
	target.PushBack(&e.classElement)
}

func (l *priorityLevel[T]) push(e *Entry[T]) {
	switch {
	case e.Deadline == clock.MaxInstant:
		e.classIndex = noDeadlineClass
	case e.request.grantCount > loopGrantThreshold:
		e.classIndex = loopClass
		e.request.startedAt = e.EnqueuedAt
	default:
		e.classIndex = max(firstTimedClass, bits.Len64(uint64(e.requestTimeout())))
	}
	c := &l.classes[e.classIndex]
	if c.len() == 0 {
		c.virtualTime = max(c.virtualTime, l.virtualTime)
		c.minTimeout = e.requestTimeout()
	}
	c.minTimeout = min(c.minTimeout, e.requestTimeout())
	e.classList = &c.pending
	if e.request.grantCount > 0 {
		e.classList = &c.inProgress
	}
	e.levelElement.Value, e.classElement.Value = e, e
	if e.isRetry {
		l.entries.PushFront(&e.levelElement)
		e.classList.PushFront(&e.classElement)
	} else {
		l.entries.PushBack(&e.levelElement)
		e.classList.PushBack(&e.classElement)
	}
	l.nonEmptyMask |= 1 << e.classIndex
}

func (l *priorityLevel[T]) remove(e *Entry[T]) {
	l.entries.Remove(&e.levelElement)
	e.classList.Remove(&e.classElement)
	c := &l.classes[e.classIndex]
	if !e.isGranted && e.classIndex != loopClass {
		l.addCost(c, timeoutPenalty*time.Duration(e.request.grantCount)*c.avgUseTime)
	}
	if c.len() == 0 {
		l.nonEmptyMask &^= 1 << e.classIndex
	}
	if l.nonEmptyMask == 0 {
		l.virtualTime = l.maxVirtualTime // With no waiter left, all classes start equal again.
	}
}

func (l *priorityLevel[T]) nonEmptyClasses() iter.Seq[*deadlineClass[T]] {
	return func(yield func(*deadlineClass[T]) bool) {
		for mask := l.nonEmptyMask; mask != 0; mask &= mask - 1 {
			if !yield(&l.classes[bits.TrailingZeros64(mask)]) {
				return
			}
		}
	}
}

// isDeadlineAtRisk reports whether the oldest entry's wait would use a quarter of some class's timeout.
func (l *priorityLevel[T]) isDeadlineAtRisk(now clock.Instant) bool {
	for c := range l.nonEmptyClasses() {
		if c.isDeadlineAtRisk(l.entries.Front().EnqueuedAt, now) {
			return true
		}
	}
	return false
}

func (l *priorityLevel[T]) next(now clock.Instant) *Entry[T] {
	oldest := l.entries.Front()
	if oldest == nil || oldest.isRetry || !l.isDeadlineAtRisk(now) {
		return oldest
	}
	var best *Entry[T]
	for c := range l.nonEmptyClasses() {
		e := c.next(now)
		if best == nil || l.hasPriority(e, best, now) {
			best = e
		}
	}
	return best
}

// hasPriority reports whether a goes before b, each being the next entry of its class.
func (l *priorityLevel[T]) hasPriority(a, b *Entry[T], now clock.Instant) bool {
	classA, classB := &l.classes[a.classIndex], &l.classes[b.classIndex]
	if canFinish := classA.canFinish(a, now); canFinish != classB.canFinish(b, now) {
		return canFinish
	}
	return cmp.Or(cmp.Compare(classA.virtualTime, classB.virtualTime), cmp.Compare(a.EnqueuedAt, b.EnqueuedAt)) < 0
}

func (l *priorityLevel[T]) addCost(c *deadlineClass[T], amount time.Duration) {
	c.virtualTime += amount
	l.maxVirtualTime = max(l.maxVirtualTime, c.virtualTime)
}

// recordGrant adds the estimated cost in advance, and recordReturn corrects it. Otherwise a class of long
// queries would take every connection before the first was returned.
func (l *priorityLevel[T]) recordGrant(e *Entry[T], now clock.Instant) Grant {
	c := &l.classes[e.classIndex]
	grant := Grant{
		isSet:            true,
		isBackground:     e.Background,
		classIndex:       e.classIndex,
		queryNumber:      e.request.grantCount + 1,
		estimatedUseTime: cmp.Or(c.avgUseTime, initialUseTime),
		grantedAt:        now,
		deadline:         e.Deadline,
	}
	if l.isDeadlineAtRisk(now) {
		grant.weight = lowPriorityWeight
		if c.isDeadlineAtRisk(now, now) {
			grant.weight = 1
		}
		l.virtualTime = max(l.virtualTime, c.virtualTime)
		c.virtualTime = l.virtualTime
		l.addCost(c, grant.weight*grant.estimatedUseTime)
	}
	return grant
}

func (l *priorityLevel[T]) recordReturn(grant Grant, avgDialDuration time.Duration, now clock.Instant) {
	c := &l.classes[grant.classIndex]
	useTime := min(now.Sub(grant.grantedAt), maxUseTimeRatio*grant.estimatedUseTime)
	l.addCost(c, grant.weight*(useTime-grant.estimatedUseTime))
	if now >= grant.deadline && grant.weight > 0 { // The call was cancelled, which usually closes the connection.
		l.addCost(c, timeoutPenalty*avgDialDuration)
		useTime += avgDialDuration
	}
	updateAverage(&c.avgUseTime, useTime)
	updateAverage(&c.avgRequestUseTime, time.Duration(grant.queryNumber)*useTime)
}
