package pool

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pool/pool/internal/clock"
	"github.com/pool/pool/internal/redact"
)

// Holder describes the borrower of one active connection.
type Holder struct {
	ConnID     uint64
	Age        time.Duration // time since the borrow
	LastSQL    string        // the last statement of this borrow, without its arguments
	InTx       bool          // a transaction from BeginTx is open
	OpenRows   int
	Stack      string // call stack of the borrow; only with WithLeakThreshold
	Background bool   // the borrower's context was marked by Background
	// RunningFor is the age of the driver call in progress, or 0 if there is none. Reading rows does not
	// count. During a call with no SQL, LastSQL is BEGIN, COMMIT, ROLLBACK or Ping.
	RunningFor time.Duration
	// IdleFor is the time since the borrow, the last response or, approximately, the last row read. It is 0
	// during a driver call.
	IdleFor time.Duration
}

// String describes the holder in one line, followed by its stack if it has one. The statement is
// truncated before its first literal, so the result is safe to log.
func (h Holder) String() string { return strings.TrimSpace(h.formatSummary() + "\n" + h.Stack) }

func (h Holder) formatSummary() string {
	return fmt.Sprintf("connection %d held for %v%s", h.ConnID, roundDuration(h.Age), h.formatActivity())
}

func (h Holder) formatActivity() (text string) {
	if h.Background {
		text += ", by background work"
	}
	if h.InTx && h.RunningFor > 0 {
		text += ", in a transaction"
	} else if h.InTx {
		text += ", in a transaction that awaits Commit or Rollback"
	}
	if h.OpenRows > 0 {
		text += ", with open Rows that await Close"
	}
	if h.RunningFor > 0 {
		text += fmt.Sprintf(", running for %v: %s", roundDuration(h.RunningFor), redact.SQL(h.LastSQL))
	} else if h.LastSQL != "" {
		text += ", last ran: " + redact.SQL(h.LastSQL)
	}
	return text
}

// holderSnapshot describes the holders at one time. It is immutable, so errors can share it.
type holderSnapshot struct {
	holders            []Holder
	retainedCount      int // holders that may be a closed sql.Conn, whose Close a wrapper hid from the pool
	outsideDriverCount int // holders that are not in a driver call
	takenAt            clock.Instant
}

// newHolderSnapshot requires pool.mu.
func newHolderSnapshot(active []*pooledConn, now clock.Instant) *holderSnapshot {
	s := &holderSnapshot{holders: make([]Holder, len(active)), takenAt: now}
	for i, c := range active {
		activity := c.session.Activity.Snapshot(now)
		s.holders[i] = Holder{
			ConnID:     c.id,
			Age:        now.Sub(c.borrowedAt),
			LastSQL:    activity.LastSQL,
			InTx:       activity.InTx,
			OpenRows:   activity.OpenRows,
			Background: c.isBackground,
			RunningFor: activity.RunningFor,
		}
		if activity.RunningFor == 0 {
			s.holders[i].IdleFor = max(0, now.Sub(max(c.borrowedAt, activity.LastUsedAt)))
		}
		if activity.MayBeRetained {
			s.retainedCount++
		}
		if activity.RunningFor == 0 && c.check == nil {
			s.outsideDriverCount++
		}
	}
	return s
}

// String names the oldest holder. That may be a legitimate lock, so it also names the largest group of
// holders with the same statement, which usually identifies a leak.
func (s *holderSnapshot) String() string {
	compareAge := func(a, b Holder) int { return cmp.Compare(a.Age, b.Age) }
	text := "oldest holder: " + slices.MaxFunc(s.holders, compareAge).formatSummary()
	var largest []Holder
	groups := map[string][]Holder{}
	for _, h := range s.holders {
		if h.LastSQL != "" {
			statement := redact.SQL(h.LastSQL)
			groups[statement] = append(groups[statement], h)
			if len(groups[statement]) > len(largest) {
				largest = groups[statement]
			}
		}
	}
	if len(largest) > 1 {
		oldest := slices.MaxFunc(largest, compareAge)
		text += fmt.Sprintf("; largest group: %d holders for up to %v%s",
			len(largest), roundDuration(oldest.Age), oldest.formatActivity())
	}
	if s.retainedCount > 0 {
		text += fmt.Sprintf("; %d may be closed sql.Conns that sql.DB keeps under a wrapper, "+
			"which SetMaxIdleConns(0) prevents", s.retainedCount)
	}
	return text
}

func roundDuration(d time.Duration) time.Duration { return max(0, d).Round(time.Millisecond) }
