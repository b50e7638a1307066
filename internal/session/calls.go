package session

import (
	"sync/atomic"
	"time"

	"github.com/pool/pool/internal/clock"
)

// callKind is the kind of a borrower's driver call. Calls on rows are not tracked, because that would
// cost time for every row.
type callKind int64

const (
	noCall callKind = iota
	statementCall
	beginCall
	commitCall
	rollbackCall
	pingCall

	callKindBits = 3
)

// callNames replace the last SQL during the calls that have none.
var callNames = [1 << callKindBits]string{
	beginCall: "BEGIN", commitCall: "COMMIT", rollbackCall: "ROLLBACK", pingCall: "Ping",
}

// roundTripResolution is the least advance of the round trip time that is worth an atomic store.
const roundTripResolution = time.Millisecond

// callTracker publishes a session's running driver call and last round trip to other goroutines.
//
// A call reads the clock only at its start, which is a lower bound for the time of its response. If
// another goroutine has seen it running, it may be slow, so it reads the clock at its end too. So does a call
// in a transaction, whose holder would otherwise seem to have been idle since the start of a slow statement.
type callTracker struct {
	running         atomic.Int64 // start time << callKindBits | callKind, or 0
	wasSeenRunning  atomic.Bool
	lastRoundTripAt atomic.Int64 // as the time since clock.MinInstant, so that 0 means never
}

func (t *callTracker) getRunningCall() (kind callKind, startedAt clock.Instant) {
	running := t.running.Load()
	return callKind(running & (1<<callKindBits - 1)), clock.Instant(running >> callKindBits)
}

// IsInCall reports whether the borrower is in a driver call, other than one on rows.
func (t *callTracker) IsInCall() bool { return t.running.Load() != 0 }

// LastRoundTripAt returns when the server last responded to a borrower, or clock.MinInstant.
func (t *callTracker) LastRoundTripAt() clock.Instant {
	if t.IsInCall() {
		t.wasSeenRunning.Store(true)
	}
	return clock.MinInstant + clock.Instant(t.lastRoundTripAt.Load())
}

// markCallStart must precede each tracked driver call. Session.recordResult marks the end.
func (s *Session) markCallStart(kind callKind) {
	s.Activity.running.Store(int64(s.shared.Clock.Now())<<callKindBits | int64(kind))
}

func (t *callTracker) markCallEnd() {
	if t.IsInCall() { // An atomic store costs far more than a load.
		t.running.Store(0)
	}
}

// markResponse records that the server has responded to the running call, if there is one.
func (t *callTracker) markResponse(c clock.Clock, inTx bool) {
	kind, respondedAt := t.getRunningCall()
	if kind == noCall {
		return
	}
	if inTx || t.wasSeenRunning.Load() {
		t.wasSeenRunning.Store(false)
		respondedAt = c.Now()
	}
	sinceMin := int64(respondedAt - clock.MinInstant)
	if sinceMin-t.lastRoundTripAt.Load() >= int64(roundTripResolution) {
		t.lastRoundTripAt.Store(sinceMin)
	}
}

// IsResponding reports whether the last call had a response, from a server that accepts statements.
func (s *Session) IsResponding() bool {
	return s.health == healthy && s.closeReason != Dead && !s.isUnusable
}
