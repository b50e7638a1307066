package session

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pool/pool/internal/clock"
)

// Activity is the part of a borrow that other goroutines may read, even during a driver call.
type Activity struct {
	callTracker
	inTx          atomic.Bool
	mayBeRetained atomic.Bool
	openRows      atomic.Int32

	mu      sync.Mutex
	lastSQL string
	stack   []uintptr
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
	// LastRoundTripAt is when the server last responded to this or an earlier borrower.
	LastRoundTripAt clock.Instant
}

// Snapshot returns what the borrower is doing.
func (a *Activity) Snapshot(now clock.Instant) ActivitySnapshot {
	var runningFor time.Duration
	kind, startedAt := a.getRunningCall()
	if kind != noCall {
		runningFor = max(now.Sub(startedAt), 1)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return ActivitySnapshot{
		LastSQL:         cmp.Or(callNames[kind], a.lastSQL),
		InTx:            a.inTx.Load(),
		OpenRows:        int(a.openRows.Load()),
		MayBeRetained:   a.mayBeRetained.Load(),
		RunningFor:      runningFor,
		LastRoundTripAt: a.LastRoundTripAt(),
	}
}

func (a *Activity) setMayBeRetained(value bool) {
	if a.mayBeRetained.Load() != value { // An atomic store costs far more than a load.
		a.mayBeRetained.Store(value)
	}
}

func (a *Activity) setSQL(query string) {
	a.mu.Lock()
	a.lastSQL = query
	a.mu.Unlock()
}

// SetStack records the borrower's stack.
func (a *Activity) SetStack(frames []uintptr) {
	a.mu.Lock()
	a.stack = append(a.stack[:0], frames...)
	a.mu.Unlock()
}

// Stack returns a copy of the borrower's stack.
func (a *Activity) Stack() []uintptr {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.stack)
}

// Clear resets a at the end of a borrow.
func (a *Activity) Clear() {
	a.markCallEnd() // A call that panicked has not ended.
	a.mu.Lock()
	a.lastSQL = ""
	a.stack = a.stack[:0]
	a.mu.Unlock()
	a.setMayBeRetained(false)
}
