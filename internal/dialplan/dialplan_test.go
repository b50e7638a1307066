package dialplan

import (
	"cmp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pool/pool/internal/clock"
)

const (
	ms     = clock.Instant(time.Millisecond)
	second = 1000 * ms
	// dialDuration is how long each dial of an event takes.
	dialDuration = 100 * ms
)

// The tests identify a dial by its sequence number.
type (
	scheduler = Scheduler[uint64]
	decision  = Decision[uint64]
	event     func(*scheduler)
)

func startDial(s *scheduler, at clock.Instant) (id uint64) {
	id = s.lastSeq + 1
	s.RecordStart(id, at)
	return id
}

func startDials(startTimes ...clock.Instant) event {
	return func(s *scheduler) {
		for _, at := range startTimes {
			startDial(s, at)
		}
	}
}

func completeDials(endTimes ...clock.Instant) event {
	return func(s *scheduler) {
		for _, at := range endTimes {
			s.RecordSuccess(startDial(s, at-dialDuration), 0, at)
		}
	}
}

func failDials(batchCount, batchSize int, failure Failure, at clock.Instant) event {
	return func(s *scheduler) {
		for range batchCount {
			var ids []uint64
			for range batchSize {
				ids = append(ids, startDial(s, at-dialDuration))
			}
			for _, id := range ids {
				s.RecordFailure(id, failure, at)
			}
		}
	}
}

func newScheduler(events ...event) *scheduler {
	s := new(scheduler)
	s.Reset()
	for _, apply := range events {
		apply(s)
	}
	return s
}

func TestScheduleDialsReturnsExpectedDecision(t *testing.T) {
	const now = 10 * second
	withWaiters := func(count int, changes ...func(*Input)) Input {
		input := Input{FreeSlots: 10, CanAbandon: true, WaiterCount: count, WaitingSince: now - dialDuration,
			HasWaiters: count > 0}
		for _, change := range changes {
			change(&input)
		}
		return input
	}
	var (
		oneSuccess      = completeDials(second)
		recentBatch     = completeDials(now, now, now, now, now)
		justEnqueued    = func(in *Input) { in.WaitingSince = now }
		urgent          = func(in *Input) { in.IsUrgent = true }
		concurrentFirst = func(in *Input) { in.SupportsConcurrentFirstDials = true }
		canLock         = func(in *Input) { in.CanLockAccount = true }
		embedded        = func(in *Input) { in.IsEmbedded = true }
		afterDeadConn   = func(in *Input) { in.DeadConnCount = 1 }
		noFreeSlot      = func(in *Input) { in.FreeSlots = 0 }
		cannotAbandon   = func(in *Input) { in.CanAbandon = false }
	)
	for name, c := range map[string]struct {
		scheduler *scheduler
		input     Input
		expected  decision // a NextDecisionAt of 0 means MaxInstant
	}{
		"no demand": {newScheduler(oneSuccess), withWaiters(0), decision{}},
		"refill": {
			newScheduler(oneSuccess), Input{FreeSlots: 10, RefillCount: 3}, decision{StartCount: 3},
		},
		"refill with unverified password": {
			newScheduler(oneSuccess), Input{FreeSlots: 10, RefillCount: 9}, decision{StartCount: 5},
		},
		"refill with verified password": {
			newScheduler(recentBatch), Input{FreeSlots: 10, RefillCount: 9}, decision{StartCount: 9},
		},
		"one dial per waiter":   {newScheduler(oneSuccess), withWaiters(7), decision{StartCount: 7}},
		"limited by free slots": {newScheduler(oneSuccess), withWaiters(70), decision{StartCount: 10}},
		"less the running dials": {
			newScheduler(oneSuccess, startDials(now)), withWaiters(7),
			decision{StartCount: 6, NextDecisionAt: now + second},
		},
		"new burst": {
			newScheduler(oneSuccess), withWaiters(7, justEnqueued),
			decision{StartCount: 1, NextDecisionAt: now + dialDuration/4},
		},
		"new urgent burst": {
			newScheduler(oneSuccess), withWaiters(7, justEnqueued, urgent), decision{StartCount: 7},
		},
		"first dial":             {newScheduler(), withWaiters(7), decision{StartCount: 1}},
		"concurrent first dials": {newScheduler(), withWaiters(7, concurrentFirst), decision{StartCount: 7}},
		"after a dead connection": {
			newScheduler(oneSuccess), withWaiters(7, afterDeadConn), decision{StartCount: 1},
		},
		"after a failure": {
			newScheduler(oneSuccess, failDials(1, 1, OtherFailure, 2*second)), withWaiters(7), decision{StartCount: 1},
		},
		"during backoff": {
			newScheduler(failDials(1, 1, OtherFailure, now)), withWaiters(7), decision{NextDecisionAt: now + 25*ms},
		},
		"lockout, unverified password": {newScheduler(oneSuccess), withWaiters(9, canLock), decision{StartCount: 5}},
		"lockout, verified password": {
			newScheduler(recentBatch), withWaiters(9, canLock), decision{StartCount: 9},
		},
		"stalled dial": {
			newScheduler(startDials(now - second)), withWaiters(1), decision{StartCount: 1},
		},
		"second stall takes longer": {
			newScheduler(startDials(now-2*second, now-second)), withWaiters(1), decision{NextDecisionAt: now + second},
		},
		"embedded dial never stalls": {
			newScheduler(startDials(now - second)), withWaiters(1, embedded), decision{},
		},
		"stall after a refusal takes longer": {
			newScheduler(failDials(1, 1, RefusedLoginWithLockout, second), startDials(9*second)), withWaiters(1),
			decision{NextDecisionAt: now + second},
		},
		"stall of the sixth login": {
			newScheduler(failDials(1, 5, RefusedLoginWithLockout, second), startDials(2*second)), withWaiters(1),
			decision{NextDecisionAt: 62 * second},
		},
		"stall at a full pool takes longer": {
			newScheduler(startDials(now - second)), withWaiters(1, noFreeSlot), decision{NextDecisionAt: now + second},
		},
		"stall at a full pool abandons": {
			newScheduler(startDials(now - 2*second)), withWaiters(1, noFreeSlot), decision{StartCount: 1, Abandon: 1},
		},
		"the newest is abandoned": {
			newScheduler(startDials(second, 3*second)), withWaiters(1, noFreeSlot), decision{StartCount: 1, Abandon: 2},
		},
		"too many abandoned cancels the second oldest": {
			newScheduler(startDials(second, 3*second, 5*second, 7*second),
				func(s *scheduler) { s.MarkAbandoned(1); s.MarkAbandoned(2); s.MarkAbandoned(3) }),
			withWaiters(1, noFreeSlot), decision{StartCount: 1, Abandon: 4, Cancel: 2},
		},
		"abandonment limit reached": {
			newScheduler(startDials(second)), withWaiters(1, noFreeSlot, cannotAbandon), decision{},
		},
		"superseded dial is cancelled": {
			newScheduler(startDials(second), completeDials(now)), withWaiters(1, noFreeSlot),
			decision{StartCount: 1, Abandon: 1, Cancel: 1, NextDecisionAt: now + 2*second},
		},
	} {
		t.Run(name, func(t *testing.T) {
			c.expected.NextDecisionAt = cmp.Or(c.expected.NextDecisionAt, clock.MaxInstant)
			assert.Equal(t, c.expected, c.scheduler.ScheduleDials(c.input, now))
		})
	}
}

func TestStallTimeoutIgnoresOneSlowDialAndFollowsMany(t *testing.T) {
	s := newScheduler(completeDials(second))
	s.RecordSuccess(startDial(s, second), 0, 60*second)
	assert.Equal(t, minStallTimeout, s.StallTimeout())

	for i := range clock.Instant(20) {
		s.RecordSuccess(startDial(s, i*100*second), 0, i*100*second+3*second)
	}
	assert.InDelta(t, 6, s.StallTimeout().Seconds(), 0.2)
}

func TestResetReturnsAndForgetsRunningDials(t *testing.T) {
	s := newScheduler(failDials(1, 1, RefusedLoginWithLockout, second), startDials(second, second))
	assert.Equal(t, []uint64{2, 3}, s.Reset())
	assert.False(t, s.Contains(2))
	assert.False(t, s.InLockoutBackoff())
}
