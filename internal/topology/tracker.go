package topology

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// NoMember stands for no index.
const NoMember = -1

var (
	errNotPolled = errors.New("it has not answered its first poll yet")
	errReplaced  = errors.New("it was replaced as the primary, and serves nothing until it answers as a replica")
	errReplaying = errors.New("it is writable while it replays the primary's commits; set read_only on it")
	errWritable  = errors.New("it is writable, and so is another member; only the primary may be writable")
)

// memberState is what the polls have shown about one member.
type memberState struct {
	status     Status // its last answer, which a failed poll leaves unchanged
	pollErr    error  // of its last poll
	failure    Failure
	roundTrips []time.Duration // of its last three answers
	freshAt    time.Time       // it has every commit that returned before this time

	// These are cleared when it answers as read-only.
	firstWritable sample // its position and the time of the answer, when it was first seen writable
	isReplaced    bool   // it was writable when another member became the primary
	isReplaying   bool   // it has applied the primary's commits while writable
}

func (m *memberState) isWritableNow() bool { return m.pollErr == nil && m.status.IsWritable }

// Tracker holds the state of a cluster. It is not safe for concurrent use.
type Tracker struct {
	members []memberState
	maxLag  time.Duration

	primary  int
	chosenAt time.Time // when the last primary was chosen; zero before the first
	lineage  Lineage   // of the last primary
	history  history   // of the last primary
}

// NewTracker returns a tracker of members that have not been polled. A negative maxLag is no bound.
func NewTracker(memberCount int, maxLag time.Duration) *Tracker {
	t := &Tracker{members: make([]memberState, memberCount), maxLag: maxLag, primary: NoMember}
	for i := range t.members {
		t.members[i].pollErr = errNotPolled
	}
	return t
}

// Record applies a poll of the member at index, which ended at now.
func (t *Tracker) Record(index int, poll Poll, now time.Time) {
	m := &t.members[index]
	m.pollErr, m.failure = poll.Err, poll.Failure
	if poll.Err == nil {
		t.recordAnswer(index, poll, now)
	}
	t.choosePrimary(now)
	if poll.Err == nil && index == t.primary && poll.Status.Position != nil {
		t.history.add(sample{poll.Status.Position, poll.SentAt})
	}
	for i := range t.members {
		t.updateFreshness(i)
	}
}

func (t *Tracker) recordAnswer(index int, poll Poll, now time.Time) {
	m := &t.members[index]
	switch {
	case !poll.Status.IsWritable:
		m.firstWritable = sample{}
		m.isReplaced, m.isReplaying = false, false
	case m.firstWritable.position == nil:
		m.firstWritable = sample{poll.Status.Position, now}
	}
	m.status = poll.Status
	m.roundTrips = append(m.roundTrips[max(0, len(m.roundTrips)-2):], poll.RoundTrip)

	// A primary with another lineage is another server, or has been restored, so it must qualify again.
	hasNewLineage := m.status.Lineage != t.lineage && m.status.Lineage != Lineage{}
	if index == t.primary && (!m.status.IsWritable || hasNewLineage) {
		t.primary = NoMember
	}
}

// choosePrimary replaces a primary that is absent or has missed its poll, if exactly one member qualifies.
func (t *Tracker) choosePrimary(now time.Time) {
	if t.primary != NoMember && t.members[t.primary].pollErr == nil || t.isStarting() || t.hasInitialConflict() {
		return
	}
	chosen := NoMember
	for i := range t.members {
		if m := &t.members[i]; m.isWritableNow() && t.checkCandidate(m) == nil {
			if chosen != NoMember {
				return
			}
			chosen = i
		}
	}
	if chosen == NoMember {
		return
	}
	for i := range t.members {
		t.members[i].isReplaced = i != chosen && t.members[i].status.IsWritable
	}
	t.primary = chosen
	t.chosenAt = now
	t.lineage = t.members[chosen].status.Lineage
	t.history = nil // The new primary may be behind the old one, or have other commits at the same positions.
}

func (t *Tracker) isStarting() bool {
	return slices.ContainsFunc(t.members, func(m memberState) bool { return errors.Is(m.pollErr, errNotPolled) })
}

// hasInitialConflict reports whether several members are writable before any has been the primary. No
// timeline shows which of them the other processes write to.
func (t *Tracker) hasInitialConflict() bool {
	writableCount := 0
	for i := range t.members {
		if t.members[i].isWritableNow() {
			writableCount++
		}
	}
	return writableCount > 1 && t.chosenAt.IsZero()
}

// checkCandidate returns why the writable member m cannot become the primary, or nil.
func (t *Tracker) checkCandidate(m *memberState) error {
	own, latest := m.status.Lineage, m.status.Lineage
	if t.lineage.SystemID == own.SystemID {
		latest.Timeline = max(latest.Timeline, t.lineage.Timeline)
	}
	for i := range t.members {
		switch other := t.members[i].status.Lineage; {
		case other.SystemID == own.SystemID:
			latest.Timeline = max(latest.Timeline, other.Timeline)
		case other.SystemID == t.lineage.SystemID && other.SystemID != "":
			// The identifier may change only on every member, as it does with pg_upgrade.
			return newLineageError(m.status, t.lineage)
		}
	}
	// A later timeline than that of its successor shows that it has been a replica, even if no poll saw that.
	wasPromotedAgain := own.SystemID == t.lineage.SystemID && own.Timeline > t.lineage.Timeline
	switch {
	case m.isReplaying:
		return errReplaying
	case m.isReplaced && !wasPromotedAgain:
		return errReplaced
	case own != latest:
		return newLineageError(m.status, latest)
	}
	return nil
}

func newLineageError(status Status, expected Lineage) error {
	switch actual := status.Lineage; {
	case actual == Lineage{}:
		return fmt.Errorf("its system identifier is unknown: %w", status.PositionErr)
	case actual.SystemID != expected.SystemID:
		return fmt.Errorf("its system identifier is %s, and the cluster's is %s", actual.SystemID, expected.SystemID)
	case status.IsWritable || actual.Timeline > expected.Timeline:
		return fmt.Errorf("it is on timeline %d, and the cluster is on %d", actual.Timeline, expected.Timeline)
	}
	return fmt.Errorf("it is on timeline %d, and the primary is on %d; make it follow the primary, "+
		"and if it already does, grant pg_read_all_stats, without which a new timeline shows minutes late",
		status.Lineage.Timeline, expected.Timeline)
}

// updateFreshness does not rely on the previous value, because a replica can restart at an earlier position.
func (t *Tracker) updateFreshness(index int) {
	m := &t.members[index]
	m.freshAt = time.Time{}
	if index == t.primary || m.status.Position == nil || m.status.Lineage != t.lineage {
		return
	}
	latest, first := t.history.findLatestIn(m.status.Position), m.firstWritable
	m.freshAt = latest.sentAt
	// A promoted replica has the primary's earlier commits too. Only later ones show that it still replicates.
	hasLaterCommit := first.position != nil && latest.sentAt.After(first.sentAt) &&
		!first.position.Contains(latest.position)
	if hasLaterCommit && !m.isReplaced { // A replaced primary is the origin of those commits.
		m.isReplaying = true
	}
}
