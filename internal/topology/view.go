package topology

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

// minRoundTrip keeps the noise in the round trips of nearby replicas from deciding between them.
const minRoundTrip = 3 * time.Millisecond

var errNoSample = errors.New("it has not been seen to replay any position of the primary")

// View is an immutable copy of a Tracker's state.
type View struct {
	Members []Member
	// Primary is an index in Members, or NoMember. The primary stays even if it is unreachable.
	Primary  int
	ChosenAt time.Time // when the last primary was chosen

	IsStarting  bool // some member's first poll has not ended
	HasConflict bool // several members are writable, and none has been the primary
	maxLag      time.Duration
}

// Member is one member in a View.
type Member struct {
	Err     error // why it is neither a reachable primary nor a replica
	PollErr error
	Failure Failure // if PollErr is not nil

	isReplica  bool
	IsWritable bool      // it answered its last poll as writable
	IsReplaced bool      // nothing may be sent to it
	FreshAt    time.Time // a replica has every commit that returned before this time; zero if unknown
	lagErr     error     // why FreshAt cannot advance
	roundTrip  time.Duration
}

// Mark is what a call's context permits. The zero value requires the primary.
type Mark struct {
	IsReadOnly bool
	HasAfter   bool
	After      time.Time // if HasAfter, the call must see the commits that returned before this time
}

// Load is what a member is doing at one moment.
type Load struct {
	CallCount   int           // active connections and waiters
	IsSaturated bool          // another call would wait for a return
	PollAge     time.Duration // of the poll in progress, or 0
}

// NewView returns the current state.
func (t *Tracker) NewView() View {
	v := View{Primary: t.primary, ChosenAt: t.chosenAt, IsStarting: t.isStarting(), maxLag: t.maxLag}
	v.HasConflict = !v.IsStarting && t.hasInitialConflict()
	for i := range t.members {
		m := &t.members[i]
		member := Member{Err: t.checkMember(i), PollErr: m.pollErr, Failure: m.failure, IsReplaced: m.isReplaced}
		member.IsWritable = m.isWritableNow()
		if member.Err == nil && i != t.primary {
			member.isReplica = true
			member.FreshAt = m.freshAt
			member.roundTrip = slices.Min(m.roundTrips)
			member.lagErr = m.status.PositionErr
			if member.lagErr == nil && t.primary != NoMember && t.members[t.primary].status.PositionErr != nil {
				member.lagErr = fmt.Errorf("on the primary, %w", t.members[t.primary].status.PositionErr)
			}
		}
		v.Members = append(v.Members, member)
	}
	return v
}

// checkMember returns nil for a reachable primary and for a replica, whatever its lag.
func (t *Tracker) checkMember(index int) error {
	m := &t.members[index]
	hasLineages := m.status.Lineage != Lineage{} && t.lineage != Lineage{}
	switch {
	case index == t.primary && (m.pollErr == nil || m.failure != Unreachable):
		return nil
	case m.pollErr != nil:
		return m.pollErr
	case t.isStarting():
		return errors.New("other members have not answered their first poll yet")
	case m.status.IsWritable && t.hasInitialConflict():
		return errWritable
	case m.status.IsWritable:
		return cmp.Or(t.checkCandidate(m), errWritable)
	case hasLineages && m.status.Lineage != t.lineage:
		return newLineageError(m.status, t.lineage)
	}
	return nil
}

// HasPrimary reports whether there is a primary that is not unreachable.
func (v *View) HasPrimary() bool { return v.Primary != NoMember && v.Members[v.Primary].Err == nil }

// MayServe reports whether the member at index may serve a call with mark at now.
func (v *View) MayServe(index int, mark Mark, now time.Time) bool {
	m := &v.Members[index]
	switch {
	case index == v.Primary:
		return true
	case !mark.IsReadOnly || !m.isReplica:
		return false
	case mark.HasAfter && !m.FreshAt.After(mark.After): // At equal times, the poll may have preceded the commit.
		return false
	}
	return !v.exceedsMaxLag(m, now)
}

func (v *View) exceedsMaxLag(m *Member, now time.Time) bool {
	return v.maxLag >= 0 && v.HasPrimary() && (m.FreshAt.IsZero() || now.Sub(m.FreshAt) > v.maxLag)
}

// CheckServing returns why the member at index serves no calls at now, or nil.
func (v *View) CheckServing(index int, now time.Time) error {
	switch m := &v.Members[index]; {
	case !m.isReplica || !v.exceedsMaxLag(m, now):
		return m.Err
	case m.lagErr != nil:
		return fmt.Errorf("its lag cannot be measured: %w", m.lagErr)
	case v.Members[v.Primary].PollErr != nil:
		return fmt.Errorf("its lag cannot be measured: on the primary, %w", v.Members[v.Primary].PollErr)
	case m.FreshAt.IsZero():
		return errNoSample
	default:
		lag := now.Sub(m.FreshAt).Round(time.Millisecond)
		return fmt.Errorf("its lag of %v exceeds the max lag of %v", lag, v.maxLag)
	}
}

// SelectReplica returns the candidate that is expected to answer first, or NoMember if there is none.
// Each candidate is the index of a replica.
func (v *View) SelectReplica(candidates []int, getLoad func(index int) Load) int {
	switch len(candidates) {
	case 0:
		return NoMember
	case 1:
		return candidates[0]
	}
	var best, tieCount int
	var bestCost time.Duration
	for _, index := range candidates {
		cost := v.Members[index].estimateCost(getLoad(index))
		switch {
		case tieCount == 0 || cost < bestCost:
			best, bestCost, tieCount = index, cost, 1
		case cost == bestCost:
			tieCount++
			if rand.IntN(tieCount) == 0 {
				best = index
			}
		}
	}
	return best
}

// estimateCost uses the round trip of polls. The use time of calls would never show that a replica which
// gets no calls has recovered. A poll that is overdue counts too, so that calls avoid an unresponsive
// replica before that poll times out.
func (m *Member) estimateCost(load Load) time.Duration {
	// saturationCost ranks a saturated replica after one that responds and has a free slot.
	const saturationCost = time.Second
	cost := time.Duration(load.CallCount+1) * max(minRoundTrip, m.roundTrip, load.PollAge)
	if load.IsSaturated {
		cost += saturationCost
	}
	return cost
}
