package clock

import (
	"sync"
	"time"
)

// Timer runs a function at the earliest time requested. Its methods require the lock given to NewTimer,
// and the function runs with that lock held.
type Timer struct {
	fire      func()
	at        Instant
	isStopped bool
	timer     *time.Timer
}

// NewTimer returns a timer that is not scheduled.
func (c Clock) NewTimer(lock sync.Locker, fireLocked func(now Instant)) *Timer {
	t := &Timer{at: MaxInstant}
	t.fire = func() {
		lock.Lock()
		defer lock.Unlock()
		t.at = MaxInstant
		if !t.isStopped {
			fireLocked(c.Now())
		}
	}
	return t
}

// ScheduleNoLaterThan makes the timer fire at the given time, unless it is scheduled earlier.
func (t *Timer) ScheduleNoLaterThan(at, now Instant) {
	if at >= t.at || t.isStopped {
		return
	}
	t.at = at
	if t.timer == nil {
		t.timer = time.AfterFunc(at.Sub(now), t.fire)
	} else {
		t.timer.Reset(at.Sub(now))
	}
}

// IsSet reports whether the timer is scheduled.
func (t *Timer) IsSet() bool { return t.at != MaxInstant && !t.isStopped }

// Stop disables the timer permanently.
func (t *Timer) Stop() {
	t.isStopped = true
	if t.timer != nil {
		t.timer.Stop()
	}
}
