package session

import (
	"cmp"
	"sync/atomic"
	"time"

	"github.com/pool/pool/internal/caller"
	"github.com/pool/pool/internal/clock"
)

// Activity is the part of a borrow that other goroutines may read, even during a driver call.
type Activity struct {
	callTracker
	inTx          atomic.Bool
	mayBeRetained atomic.Bool
	openRows      atomic.Int32
	lastRowAt     atomic.Int64 // a clock.Instant; see rowSampler
	lastSQL       atomic.Pointer[string]
	stack         atomic.Pointer[caller.Stack]
}

// ActivitySnapshot is an Activity at one moment.
type ActivitySnapshot struct {
	LastSQL  string
	InTx     bool
	OpenRows int
	// MayBeRetained is set for a sql.Conn under a wrapper, which may already have been closed.
	MayBeRetained bool
	// RunningFor is positive during a driver call, and 0 otherwise.
	RunningFor time.Duration
	LastUsedAt clock.Instant
}

// Snapshot returns what the borrower is doing.
func (a *Activity) Snapshot(now clock.Instant) ActivitySnapshot {
	var runningFor time.Duration
	kind, startedAt := a.getRunningCall()
	if kind != noCall {
		runningFor = max(now.Sub(startedAt), 1)
	}
	lastSQL := cmp.Or(a.lastSQL.Load(), new(string))
	return ActivitySnapshot{
		LastSQL:       cmp.Or(callNames[kind], *lastSQL),
		InTx:          a.inTx.Load(),
		OpenRows:      int(a.openRows.Load()),
		MayBeRetained: a.mayBeRetained.Load(),
		RunningFor:    runningFor,
		LastUsedAt:    a.LastUsedAt(),
	}
}

// LastUsedAt returns when this or an earlier borrower last had a response or read a row.
func (a *Activity) LastUsedAt() clock.Instant {
	return max(a.LastRoundTripAt(), clock.Instant(a.lastRowAt.Load()))
}

func (a *Activity) setMayBeRetained(value bool) {
	if a.mayBeRetained.Load() != value { // An atomic store costs far more than a load.
		a.mayBeRetained.Store(value)
	}
}

// RecordStack records the stack of the borrower, which must be the calling goroutine.
func (a *Activity) RecordStack() {
	stack := new(caller.Stack)
	stack.Record(len(stack))
	a.stack.Store(stack)
}

// GetStack returns the borrower's stack, which is empty unless it has been recorded.
func (a *Activity) GetStack() caller.Stack { return *cmp.Or(a.stack.Load(), &caller.Stack{}) }

// Clear resets a at the end of a borrow.
func (a *Activity) Clear() {
	a.markCallEnd() // A call that panicked has not ended.
	a.lastSQL.Store(nil)
	if a.stack.Load() != nil {
		a.stack.Store(nil)
	}
	a.setMayBeRetained(false)
}
