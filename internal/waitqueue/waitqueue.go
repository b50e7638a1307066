// Package waitqueue decides which waiter gets the next connection.
//
// Foreground and background waiters are in two priority levels. Each level is FIFO until that puts a
// deadline at risk. Then waiters are grouped into classes by their timeout, and the classes share the time
// of the connections by weighted fair queueing.
package waitqueue

import (
	"iter"
	"time"

	"github.com/pool/pool/internal/clock"
	"github.com/pool/pool/internal/list"
)

const (
	// starvationThreshold is how long a waiter that can still meet its deadline may be skipped. Without it,
	// steady foreground load would block background waiters indefinitely.
	starvationThreshold = time.Second
	// backgroundShare foreground grants precede each grant to a starving background waiter. Without it, a
	// backlog of jobs would take every connection.
	backgroundShare = 8
)

// Entry is one waiter's node in a Queue.
type Entry[T any] struct {
	Value      T
	EnqueuedAt clock.Instant
	Deadline   clock.Instant // clock.MaxInstant for none
	Background bool

	request      request
	isRetry      bool
	isGranted    bool
	levelElement list.Element[*Entry[T]]
	classElement list.Element[*Entry[T]]
	classList    *list.List[*Entry[T]] // the list that contains classElement
	classIndex   int
}

// Queue holds the waiters. The amortized cost of each operation is independent of their number. The zero
// value is empty. It is not safe for concurrent use.
type Queue[T any] struct {
	foreground, background priorityLevel[T]
	requests               requestTable
	grantsSinceBackground  int // foreground grants since the last background one
}

func (q *Queue[T]) getLevel(isBackground bool) *priorityLevel[T] {
	if isBackground {
		return &q.background
	}
	return &q.foreground
}

// Len returns the number of waiters.
func (q *Queue[T]) Len() int { return q.foreground.entries.Len() + q.background.entries.Len() }

// BackgroundLen returns the number of background waiters.
func (q *Queue[T]) BackgroundLen() int { return q.background.entries.Len() }

// CountEligible returns the number of foreground waiters, plus at most freeBackgroundSlots background
// ones.
func (q *Queue[T]) CountEligible(freeBackgroundSlots int) int {
	return q.foreground.entries.Len() + min(q.BackgroundLen(), max(0, freeBackgroundSlots))
}

// Oldest returns the oldest foreground entry, or else the oldest background entry, or nil.
func (q *Queue[T]) Oldest() *Entry[T] {
	return q.getLevel(q.foreground.entries.Len() == 0).entries.Front()
}

// Push adds a waiter. A retry, whose connection was found unusable, goes to the front.
func (q *Queue[T]) Push(e *Entry[T], isRetry bool) {
	e.isRetry = isRetry
	e.request = q.requests.find(e.Deadline, e.EnqueuedAt)
	q.getLevel(e.Background).push(e)
}

// Remove removes a queued entry.
func (q *Queue[T]) Remove(e *Entry[T]) { q.getLevel(e.Background).remove(e) }

// Next returns the entry to serve now, without removing it, or nil if none is eligible.
func (q *Queue[T]) Next(freeBackgroundSlots int, now clock.Instant) *Entry[T] {
	oldest := q.background.entries.Front()
	if oldest != nil && freeBackgroundSlots > 0 {
		isStarving := now.Sub(oldest.EnqueuedAt) >= min(starvationThreshold, oldest.requestTimeout()/4)
		if q.foreground.entries.Len() == 0 || isStarving && q.grantsSinceBackground >= backgroundShare {
			return q.background.next(now)
		}
	}
	return q.foreground.next(now)
}

// RecordGrant records that a queued entry got a connection. Pass the result to RecordReturn.
func (q *Queue[T]) RecordGrant(e *Entry[T], now clock.Instant) Grant {
	e.isGranted = true
	q.requests.recordGrant(e.Deadline, e.request)
	q.grantsSinceBackground++
	if e.Background {
		q.grantsSinceBackground = 0
	}
	return q.getLevel(e.Background).recordGrant(e, now)
}

// RecordReturn records the end of a borrow, and clears grant. It ignores the zero Grant.
func (q *Queue[T]) RecordReturn(grant *Grant, avgDialDuration time.Duration, now clock.Instant) {
	if grant.isSet {
		q.getLevel(grant.isBackground).recordReturn(*grant, avgDialDuration, now)
		*grant = Grant{}
	}
}

// IsDeadlineAtRisk reports whether the foreground wait has reached a quarter of some waiter's timeout.
func (q *Queue[T]) IsDeadlineAtRisk(now clock.Instant) bool {
	return q.foreground.isDeadlineAtRisk(now)
}

// All yields the foreground and then the background entries, oldest first. The loop may remove the current
// one.
func (q *Queue[T]) All() iter.Seq[*Entry[T]] {
	return func(yield func(*Entry[T]) bool) {
		for _, isBackground := range [...]bool{false, true} {
			for e := range q.Level(isBackground, false) {
				if !yield(e) {
					return
				}
			}
		}
	}
}

// Level yields the entries of one priority level, oldest first. The loop may remove the current one.
func (q *Queue[T]) Level(isBackground, onlyWithoutDeadline bool) iter.Seq[*Entry[T]] {
	l := q.getLevel(isBackground)
	entries := &l.entries
	if onlyWithoutDeadline {
		entries = &l.classes[noDeadlineClass].pending
	}
	return entries.All()
}
