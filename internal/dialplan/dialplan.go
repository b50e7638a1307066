// Package dialplan holds a pool's running dials, and decides from counts and times when to start more.
package dialplan

import (
	"slices"
	"sort"
	"time"

	"github.com/pool/pool/internal/clock"
)

const (
	// minStallTimeout is the minimum age at which a dial counts as stalled, and another starts beside it.
	// Without it, ordinary variation in a fast server's dial time would cause duplicate dials.
	minStallTimeout = time.Second
	// maxAbandonedDials is how many stalled dials continue without a slot. Without it, an unreachable
	// address would use up the pool's allowance of abandoned calls.
	maxAbandonedDials = 3
)

// Input is the state of the pool that a Decision depends on.
type Input struct {
	FreeSlots   int
	CanAbandon  bool // abandoning a stalled dial would free its slot
	RefillCount int  // connections needed without a waiter: for the min size, or as replacements

	WaiterCount  int           // waiters that no running check will serve
	WaitingSince clock.Instant // enqueue time of the oldest
	IsUrgent     bool          // no connection can be returned, or a deadline is at risk
	HasWaiters   bool          // a borrower or a WaitReady call is waiting

	DeadConnCount                uint64 // connections found dead so far
	CanLockAccount               bool   // refused logins may lock the account
	IsEmbedded                   bool   // there is no network, so a slow dial is never stalled
	SupportsConcurrentFirstDials bool   // the driver is known to have no data race in its first dial
}

// Decision is what the pool must do now. Abandon and Cancel are the zero value for no dial.
type Decision[T comparable] struct {
	StartCount     int
	Abandon        T             // a stalled dial that must free its slot first
	Cancel         T             // an abandoned dial that must then be cancelled and removed
	NextDecisionAt clock.Instant // when the same Input may give another Decision
}

type dial[T comparable] struct {
	value       T
	seq         uint64
	startedAt   clock.Instant
	isAbandoned bool
}

// Scheduler holds the running dials to one address, each identified by a T, and the history of the past
// ones. Call Reset before use. It is not safe for concurrent use.
type Scheduler[T comparable] struct {
	running          []dial[T] // oldest first
	lastSeq          uint64
	isRetrying       bool          // a dial has started beside stalled ones since one last ended
	latestEndedStart clock.Instant // latest start time among the dials that have ended
	avgDuration      time.Duration
	successTimes     [maxLoginRetries]clock.Instant // latest first
	deadConnCount    uint64                         // Input.DeadConnCount at the last success
	backoffState
}

// Reset forgets the history and the running dials, and returns those dials.
func (s *Scheduler[T]) Reset() (running []T) {
	for _, d := range s.running {
		running = append(running, d.value)
	}
	*s = Scheduler[T]{latestEndedStart: clock.MinInstant}
	for i := range s.successTimes {
		s.successTimes[i] = clock.MinInstant
	}
	return running
}

// Len returns the number of running dials, abandoned ones included.
func (s *Scheduler[T]) Len() int { return len(s.running) }

// Contains reports whether value is a running dial.
func (s *Scheduler[T]) Contains(value T) bool { return s.findIndex(value) >= 0 }

func (s *Scheduler[T]) findIndex(value T) int {
	return slices.IndexFunc(s.running, func(d dial[T]) bool { return d.value == value })
}

// AvgDialDuration returns the moving average of the successful dials.
func (s *Scheduler[T]) AvgDialDuration() time.Duration { return s.avgDuration }

// StallTimeout returns the age at which a dial counts as stalled.
func (s *Scheduler[T]) StallTimeout() time.Duration { return max(minStallTimeout, 2*s.avgDuration) }

// OldestStart returns the start time of the oldest running dial. There must be one.
func (s *Scheduler[T]) OldestStart() clock.Instant { return s.running[0].startedAt }

// HasStalledDial reports whether a running dial has reached StallTimeout.
func (s *Scheduler[T]) HasStalledDial(now clock.Instant) bool {
	return len(s.running) > 0 && now >= s.OldestStart().Add(s.StallTimeout())
}

// HasUnstalledDial reports whether a running dial is younger than StallTimeout.
func (s *Scheduler[T]) HasUnstalledDial(now clock.Instant) bool {
	return len(s.running) > 0 && now < s.running[len(s.running)-1].startedAt.Add(s.StallTimeout())
}

// FindNewestWithSlot returns the newest dial that is not abandoned, or the zero value.
func (s *Scheduler[T]) FindNewestWithSlot() (value T) {
	for _, d := range s.running {
		if !d.isAbandoned {
			value = d.value
		}
	}
	return value
}

// RecordStart adds a running dial.
func (s *Scheduler[T]) RecordStart(value T, now clock.Instant) {
	s.isRetrying = s.isRetrying || len(s.running) > 0 && !s.HasUnstalledDial(now)
	s.lastSeq++
	s.running = append(s.running, dial[T]{value: value, seq: s.lastSeq, startedAt: now})
}

// MarkAbandoned records that a running dial has freed its slot.
func (s *Scheduler[T]) MarkAbandoned(value T) { s.running[s.findIndex(value)].isAbandoned = true }

// Remove forgets a running dial without recording a result.
func (s *Scheduler[T]) Remove(value T) {
	index := s.findIndex(value)
	s.running = slices.Delete(s.running, index, index+1)
}

func (s *Scheduler[T]) recordEnd(value T) dial[T] {
	d := s.running[s.findIndex(value)]
	s.Remove(value)
	s.latestEndedStart = max(s.latestEndedStart, d.startedAt)
	s.isRetrying = false
	return d
}

// RecordSuccess removes a running dial and ends the backoff, except that for failing hooks.
func (s *Scheduler[T]) RecordSuccess(value T, deadConnCount uint64, now clock.Instant) {
	d := s.recordEnd(value)
	duration := min(now.Sub(d.startedAt), s.StallTimeout()) // A dial that spanned an outage is an outlier.
	if s.successTimes[0] == clock.MinInstant {
		s.avgDuration = duration
	}
	s.avgDuration += (duration - s.avgDuration) / 4
	copy(s.successTimes[1:], s.successTimes[:])
	s.successTimes[0] = now
	s.deadConnCount = deadConnCount
	s.backoffState = backoffState{hookFailureCount: s.hookFailureCount, failedAt: s.failedAt}
}

// ScheduleDials returns the Decision for input. It does not change the Scheduler.
func (s *Scheduler[T]) ScheduleDials(input Input, now clock.Instant) Decision[T] {
	decision := Decision[T]{NextDecisionAt: clock.MaxInstant}
	if max(input.RefillCount, input.WaiterCount) <= 0 {
		return decision
	}
	if retryAt := s.RetryAt(input.HasWaiters); now < retryAt {
		return Decision[T]{NextDecisionAt: retryAt}
	}
	// A burst of short queries ends before new connections could serve it. So one dial starts at once,
	// and the others when the oldest waiter has waited for a quarter of a dial.
	waiterCount := input.WaiterCount
	growAt := input.WaitingSince.Add(s.avgDuration / 4)
	if waiterCount > 1 && !input.IsUrgent && now < growAt {
		waiterCount = 1
		decision.NextDecisionAt = growAt
	}
	// A dial is superseded once one that started a StallTimeout later has ended. If hung dials still
	// counted as running, the pool would regrow by only one connection per stall after an outage.
	supersededCount := sort.Search(len(s.running), func(i int) bool {
		return s.running[i].startedAt.Add(s.StallTimeout()) > s.latestEndedStart
	})
	targetCount := min(max(input.RefillCount, waiterCount), s.maxConcurrentDials(input, now))
	neededCount := targetCount - (len(s.running) - supersededCount)
	stallAt := s.nextStallAt(input)
	if now >= stallAt {
		neededCount = max(neededCount, 1)
	} else {
		decision.NextDecisionAt = min(decision.NextDecisionAt, stallAt)
	}
	decision.StartCount = max(0, min(neededCount, input.FreeSlots))
	if neededCount <= 0 || input.FreeSlots != 0 || !input.CanAbandon {
		return decision
	}
	// Every slot is occupied. Take that of a superseded dial, or else that of the newest stalled one.
	for _, d := range s.running[:supersededCount] {
		if d.isAbandoned {
			continue
		}
		if cancelAt := d.startedAt.Add(2 * minStallTimeout); now < cancelAt {
			decision.NextDecisionAt = min(decision.NextDecisionAt, cancelAt)
		} else {
			decision.StartCount = 1
			decision.Abandon, decision.Cancel = d.value, d.value
		}
		return decision
	}
	if newest := s.FindNewestWithSlot(); now >= stallAt && newest != *new(T) {
		decision.StartCount = 1
		decision.Abandon, decision.Cancel = newest, s.findDialToCancel()
	}
	return decision
}

// findDialToCancel returns the second oldest of maxAbandonedDials abandoned dials, or the zero value.
// The oldest running dial and the newest ones are kept, because any of them may only be slow.
func (s *Scheduler[T]) findDialToCancel() (value T) {
	abandonedCount := 0
	for index, d := range slices.Backward(s.running) {
		if d.isAbandoned {
			abandonedCount++
			if index > 0 {
				value = d.value
			}
		}
	}
	if abandonedCount < maxAbandonedDials {
		return *new(T)
	}
	return value
}

// nextStallAt returns when a dial must start beside the running ones, in case the address has moved.
// The wait is longer after the first such dial or without a free slot, because each may hang indefinitely.
func (s *Scheduler[T]) nextStallAt(input Input) clock.Instant {
	if len(s.running) == 0 || input.IsEmbedded || !input.HasWaiters {
		return clock.MaxInstant
	}
	timeout := s.StallTimeout()
	if s.isRetrying || input.FreeSlots <= 0 {
		timeout = max(timeout, 2*minStallTimeout)
	}
	if s.hasLockoutRisk { // Oracle delays each refusal longer than the last, so any running dial may become one.
		timeout = max(timeout, time.Duration(s.refusalCount+1)*time.Second)
		if s.refusalCount+len(s.running) > maxLoginRetries {
			timeout = lockoutBackoff
		}
	}
	return max(s.running[len(s.running)-1].startedAt, s.successTimes[0]).Add(timeout)
}

// maxConcurrentDials returns how many dials may run at once.
func (s *Scheduler[T]) maxConcurrentDials(input Input, now clock.Instant) int {
	isFirstDial := s.successTimes[0] == clock.MinInstant
	// The password may have changed, unless a full batch of logins has just succeeded.
	batchStart := s.successTimes[maxLoginRetries-1]
	isPasswordVerified := batchStart > now.Add(-s.StallTimeout())
	isVerifiedForWaiters := isPasswordVerified && input.WaiterCount > 0 && batchStart > input.WaitingSince
	hasNewDeadConn := s.deadConnCount != input.DeadConnCount && !isFirstDial
	switch {
	case s.failureCount > 0, s.hookFailureCount > 0, hasNewDeadConn:
		return 1 // The server may be down.
	case isFirstDial && input.SupportsConcurrentFirstDials && !input.CanLockAccount:
		return max(1, input.WaiterCount)
	case isFirstDial:
		return 1
	case input.CanLockAccount && !isVerifiedForWaiters:
		return maxLoginRetries
	case !isPasswordVerified:
		return max(maxLoginRetries, input.WaiterCount)
	}
	return max(input.RefillCount, input.WaiterCount)
}
