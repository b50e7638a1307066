package dialplan

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pool/pool/internal/clock"
)

func TestRetryAtFollowsTheFailures(t *testing.T) {
	const at, now, never = 10 * second, clock.MinInstant, clock.MaxInstant
	const other, refused, lockout = OtherFailure, RefusedLogin, RefusedLoginWithLockout
	failHook := func(s *scheduler) { s.RecordHookFailure(at) }
	for name, c := range map[string]struct {
		scheduler                           *scheduler
		expectedForWaiter, expectedToRefill clock.Instant
	}{
		"no failure":             {newScheduler(completeDials(at)), now, now},
		"one failure":            {newScheduler(failDials(1, 1, other, at)), at + 25*ms, at + 25*ms},
		"three failures":         {newScheduler(failDials(3, 1, other, at)), at + 100*ms, at + 100*ms},
		"one batch of failures":  {newScheduler(failDials(1, 10, other, at)), at + 25*ms, at + 25*ms},
		"100 failures":           {newScheduler(failDials(100, 1, other, at)), at + 200*ms, at + 5*second},
		"success after failures": {newScheduler(failDials(6, 1, lockout, at), completeDials(at)), now, now},
		"ResetBackoff": {
			newScheduler(failDials(6, 1, lockout, at), (*scheduler).ResetBackoff), now, now,
		},
		"failure after ResetBackoff": {
			newScheduler(failDials(2, 1, lockout, at), (*scheduler).ResetBackoff, failDials(1, 1, lockout, at)),
			at + 4*second, at + 4*second,
		},
		"one batch of refusals":         {newScheduler(failDials(1, 5, lockout, at)), at + second, at + second},
		"five refusals":                 {newScheduler(failDials(5, 1, lockout, at)), at + 16*second, at + 16*second},
		"six refusals":                  {newScheduler(failDials(2, 3, lockout, at)), at + 60*second, never},
		"five refusals without lockout": {newScheduler(failDials(5, 1, refused, at)), at + 200*ms, at + 16*second},
		"six refusals without lockout":  {newScheduler(failDials(6, 1, refused, at)), at + 200*ms, never},
		"failing hook":                  {newScheduler(failHook, failHook, failHook), at + 50*ms, at + 50*ms},
		"recovered hook":                {newScheduler(failHook, (*scheduler).RecordHookSuccess), now, now},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, c.expectedForWaiter, c.scheduler.RetryAt(true))
			assert.Equal(t, c.expectedToRefill, c.scheduler.RetryAt(false))
		})
	}
}

func TestMaxWaitersToFailIsLimitedDuringATransientFailure(t *testing.T) {
	const slotCount = 10
	for name, c := range map[string]struct {
		duration, backoff time.Duration
		now               clock.Instant
		expected          int
	}{
		"slow failure":    {100 * time.Millisecond, 25 * time.Millisecond, 500 * ms, slotCount},
		"fast failure":    {time.Millisecond, 50 * time.Millisecond, 500 * ms, 50},
		"instant failure": {0, 0, 0, math.MaxInt},
		"outage":          {100 * time.Millisecond, 0, second, math.MaxInt},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScheduler(failDials(1, 1, OtherFailure, 0), failDials(1, 1, OtherFailure, c.now))
			assert.Equal(t, c.expected, s.MaxWaitersToFail(slotCount, c.duration, c.backoff, c.now))
		})
	}
}
