// Package retire decides when healthy connections are replaced: at their lifetime, on Refresh, and after
// a failover. Connection IDs increase with each dial, so one ID stands for all connections up to it.
package retire

import (
	"math"
	"time"

	"github.com/pool/pool/internal/clock"
)

const (
	// GradualRefreshPeriod is the time over which a repeated Refresh retires connections. Without it, a
	// handler that calls Refresh on each error would retire every connection before its first use.
	GradualRefreshPeriod = 5 * time.Second
	// readOnlyInterval is the minimum time between replacements for refused writes. Without it, each
	// write to a replica would cause a dial.
	readOnlyInterval = time.Second
	// failoverWindow is how long after a refused write another one belongs to the same failover. Without
	// it, a stray write each second would replace a replica's whole pool each second.
	failoverWindow = 30 * time.Second
	// badConnWindow is how soon after ErrBadConn a borrow may be database/sql's retry. Without it, two
	// unrelated errors would retire every connection.
	badConnWindow = time.Second
)

// Lifetime is the schedule of one connection's retirement.
type Lifetime struct {
	ReplaceAt clock.Instant // when to dial its replacement
	RetireAt  clock.Instant // when to close it
	ExpiresAt clock.Instant // the max lifetime, up to which RetireAt may be postponed
}

// Unlimited is the Lifetime of a connection that never retires.
var Unlimited = Lifetime{clock.MaxInstant, clock.MaxInstant, clock.MaxInstant}

// Postpone moves RetireAt to a fraction of a dial after now. It reports false if ExpiresAt is reached.
func (l *Lifetime) Postpone(avgDialDuration time.Duration, now clock.Instant) bool {
	l.RetireAt = min(l.ExpiresAt, now.Add(max(time.Millisecond, avgDialDuration/16)))
	return now < l.ExpiresAt
}

// Borrow identifies one borrow by its connection, its sequence number in the pool, and its time.
type Borrow struct {
	ConnID uint64
	Seq    int64
	At     clock.Instant
}

// Tracker holds the retirement state of one pool. It is not safe for concurrent use.
type Tracker struct {
	jitterPhase                    float64 // in [0, 1): the last connection's offset in its jitter range
	maxRetiredID, maxGradualID     uint64
	lastRefreshAt, refreshingSince clock.Instant

	lastRefusedAt, lastReplacedAt clock.Instant // the last refused write, and the last replacement for one
	maxRefusingID                 uint64        // highest ID that has refused a write
	// badConn has the pool's newest ID and Seq at the first ErrBadConn of a series, and the time of the last.
	badConn Borrow
}

// NewTracker returns a Tracker. A random jitterPhase in [0, 1) keeps processes that start together
// from retiring their connections together.
func NewTracker(jitterPhase float64) Tracker {
	return Tracker{
		jitterPhase:    jitterPhase,
		lastRefreshAt:  clock.MinInstant,
		lastRefusedAt:  clock.MinInstant,
		lastReplacedAt: clock.MinInstant,
		badConn:        Borrow{At: clock.MinInstant},
	}
}

// NewLifetime schedules a retirement in the last quarter of maxLifetime, which is unlimited if 0. Steps of
// the golden ratio spread any number of connections evenly, where random offsets would cluster.
func (t *Tracker) NewLifetime(maxLifetime, avgDialDuration time.Duration, now clock.Instant) Lifetime {
	expiresAt, quarter := now.DeadlineAfter(maxLifetime), maxLifetime/4
	if expiresAt == clock.MaxInstant {
		return Unlimited
	}
	_, t.jitterPhase = math.Modf(t.jitterPhase + math.Phi)
	retireAt := expiresAt.Add(-time.Duration(t.jitterPhase * float64(quarter)))
	replaceAt := retireAt.Add(-min(quarter, 2*avgDialDuration+quarter/25))
	return Lifetime{ReplaceAt: replaceAt, RetireAt: retireAt, ExpiresAt: expiresAt}
}

// Retire retires the IDs up to maxID, and reports whether that includes any new one.
func (t *Tracker) Retire(maxID uint64) (isNew bool) {
	isNew = maxID > t.maxRetiredID
	t.maxRetiredID = max(maxID, t.maxRetiredID)
	return isNew
}

// IsRetired reports whether the connection must be closed instead of reused.
func (t *Tracker) IsRetired(id uint64) bool { return id <= t.maxRetiredID }

// IsInGradualRefresh reports whether the connection must expire within GradualRefreshPeriod.
func (t *Tracker) IsInGradualRefresh(id uint64) bool { return id <= t.maxGradualID }

// RecordRefresh records a Refresh of the IDs up to maxID. It is repeated if it follows another within
// window. It is gradual if it has been repeated for a second, and a waiter has failed within window.
func (t *Tracker) RecordRefresh(
	maxID uint64, window time.Duration, lastWaiterFailedAt, now clock.Instant,
) (isRepeated, isGradual bool) {
	isRepeated = now < t.lastRefreshAt.Add(window)
	t.lastRefreshAt = now
	if !isRepeated {
		t.refreshingSince = now
	}
	isGradual = now >= t.refreshingSince.Add(time.Second) && now < lastWaiterFailedAt.Add(window)
	if isGradual {
		t.maxGradualID = maxID
	}
	return isRepeated, isGradual
}

// ForgetRefreshes makes the next Refresh count as the first.
func (t *Tracker) ForgetRefreshes() { t.lastRefreshAt = clock.MinInstant }

// Action says which connections to replace after a refused write.
type Action uint8

// The actions. ReplaceOne means the connection that refused the write.
const (
	ReplaceNone Action = iota
	ReplaceOne
	ReplaceAll
)

// RecordRefusedWrite records a write that a read-only server refused. The first indicates a failover. If
// new connections refuse too, the pool may be meant for a replica, so they are replaced one at a time.
func (t *Tracker) RecordRefusedWrite(id uint64, now clock.Instant) Action {
	isFirst := now >= t.lastRefusedAt.Add(failoverWindow)
	t.lastRefusedAt = now
	t.maxRefusingID = max(t.maxRefusingID, id)
	if now < t.lastReplacedAt.Add(readOnlyInterval) {
		return ReplaceNone
	}
	t.lastReplacedAt = now
	if isFirst {
		return ReplaceAll
	}
	return ReplaceOne
}

// HasRecentRefusedWrite reports whether a write was refused within the last second.
func (t *Tracker) HasRecentRefusedWrite(now clock.Instant) bool {
	return now < t.lastRefusedAt.Add(readOnlyInterval)
}

// RecordWrite records a successful write, and returns the highest ID to retire, or 0. A write on a
// connection newer than all that refused shows that the failover is complete.
func (t *Tracker) RecordWrite(id uint64, now clock.Instant) (maxID uint64) {
	if id <= t.maxRefusingID || now >= t.lastRefusedAt.Add(failoverWindow) {
		return 0
	}
	t.lastRefusedAt = clock.MinInstant
	return t.maxRefusingID
}

// RecordBadConn records that the borrow failed got driver.ErrBadConn, and returns the highest ID to retire,
// or 0. latest has the pool's newest ID and Seq, and the current time. database/sql makes its third attempt
// on a new connection, and MySQL's rejectReadOnly relies on that. So a second ErrBadConn, from an old
// connection that passed its check after the first, retires all old connections.
func (t *Tracker) RecordBadConn(failed, latest Borrow) (maxID uint64) {
	isNewSeries := failed.At > t.badConn.At.Add(badConnWindow) || failed.ConnID > t.badConn.ConnID
	if isNewSeries {
		t.badConn = latest
		return 0
	}
	t.badConn.At = latest.At
	if failed.Seq > t.badConn.Seq {
		return t.badConn.ConnID
	}
	return 0
}
