package topology

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const ms = time.Millisecond

// counter is a position that counts commits.
type counter int

func (c counter) Contains(other Position) bool { return c >= other.(counter) }

func getTime(second int) time.Time { return time.Unix(1_000_000+int64(second), 0) }

func TestHistoryIsBoundedAndNeverUnderstatesLag(t *testing.T) {
	const sampleCount = 10 * maxSamples
	var h history
	for i := range sampleCount {
		h.add(sample{counter(i), getTime(i)})
		require.LessOrEqual(t, len(h), maxSamples)
	}
	for i := range sampleCount {
		freshAt := h.findLatestIn(counter(i)).sentAt
		require.False(t, freshAt.IsZero() || freshAt.After(getTime(i)), "position %d", i)
		if i >= sampleCount-maxSamples/2 {
			require.Equal(t, getTime(i), freshAt, "recent samples are exact")
		}
	}
}

func TestIdlePrimaryKeepsOneSample(t *testing.T) {
	var h history
	for i := range 10 {
		h.add(sample{counter(1), getTime(i)})
	}
	assert.Equal(t, history{{counter(1), getTime(9)}}, h)
}

// step is one poll, a second after the previous one.
type step struct {
	index int
	poll  Poll
}

func newWritableStep(index int, position counter) step {
	return step{index, Poll{Status: Status{IsWritable: true, Position: position}}}
}

func newReplicaStep(index int, position counter) step {
	return step{index, Poll{Status: Status{Position: position}}}
}

func newMissedStep(index int) step { return step{index, Poll{Err: errors.New("timeout")}} }

func TestPrimaryChangesOnlyToTheOneQualifiedMember(t *testing.T) {
	writable, replica, missed := newWritableStep, newReplicaStep, newMissedStep
	for name, c := range map[string]struct {
		steps    []step // after member 0 has become the primary at position 1
		expected int
	}{
		"missed poll alone":       {[]step{missed(0)}, 0},
		"promotion, then a miss":  {[]step{writable(1, 1), missed(0)}, 1},
		"a miss, then promotion":  {[]step{missed(0), writable(1, 1)}, 1},
		"promoted member is down": {[]step{writable(1, 1), missed(1), missed(0)}, 0},
		"two candidates":          {[]step{writable(1, 1), writable(2, 1), missed(0)}, 0},
		"demotion, two candidates": {
			[]step{writable(1, 1), writable(2, 1), replica(0, 1)}, NoMember,
		},
		"promoted member applies its backlog": {
			[]step{writable(0, 5), writable(1, 2), writable(1, 5), missed(0)}, 1,
		},
		"promoted member beside an idle primary": {
			[]step{writable(1, 1), writable(0, 1), writable(1, 1), missed(0)}, 1,
		},
		"writable member replays a later commit": {
			[]step{writable(1, 1), writable(0, 2), writable(1, 2), missed(0)}, 0,
		},
		"replaced primary returns": {[]step{missed(0), writable(1, 1), missed(1), writable(0, 1)}, 1},
		"replaced primary returns as a replica first": {
			[]step{missed(0), writable(1, 1), replica(0, 1), missed(1), writable(0, 1)}, 0,
		},
	} {
		tracker := NewTracker(3, -1)
		for i, s := range append([]step{writable(0, 1), replica(1, 1), replica(2, 1)}, c.steps...) {
			s.poll.SentAt = getTime(i)
			tracker.Record(s.index, s.poll, getTime(i))
		}
		assert.Equal(t, c.expected, tracker.NewView().Primary, name)
	}
}

func TestOldPrimarysSamplesDoNotVouchForReplicas(t *testing.T) {
	tracker := NewTracker(3, -1)
	steps := []step{newWritableStep(0, 1), newReplicaStep(1, 1), newReplicaStep(2, 2), newWritableStep(0, 1)}
	for i, s := range append(steps, newMissedStep(0), newWritableStep(1, 3)) {
		if i == len(steps) {
			require.Equal(t, getTime(i-1), tracker.NewView().Members[2].FreshAt)
		}
		s.poll.SentAt = getTime(i)
		tracker.Record(s.index, s.poll, getTime(i))
	}
	assert.Zero(t, tracker.NewView().Members[2].FreshAt)
}

func TestSelectReplicaTakesTheLowestCost(t *testing.T) {
	for name, c := range map[string]struct {
		roundTrips [2]time.Duration
		loads      [2]Load
		expected   []int
	}{
		"tie":                {expected: []int{0, 1}},
		"below the minimum":  {roundTrips: [2]time.Duration{ms / 10, 3 * ms}, expected: []int{0, 1}},
		"slower":             {roundTrips: [2]time.Duration{20 * ms, ms}, expected: []int{1}},
		"more calls":         {loads: [2]Load{{CallCount: 1}, {CallCount: 2}}, expected: []int{0}},
		"overdue poll":       {loads: [2]Load{{PollAge: 100 * ms}, {CallCount: 9}}, expected: []int{1}},
		"saturated":          {loads: [2]Load{{CallCount: 2, IsSaturated: true}, {CallCount: 40}}, expected: []int{1}},
		"faster, but busier": {[2]time.Duration{20 * ms, ms}, [2]Load{{}, {CallCount: 6}}, []int{0}},
	} {
		view := View{Members: []Member{{roundTrip: c.roundTrips[0]}, {roundTrip: c.roundTrips[1]}}}
		var selected []int
		for range 100 {
			selected = append(selected, view.SelectReplica([]int{0, 1}, func(i int) Load { return c.loads[i] }))
		}
		assert.Subset(t, selected, c.expected, name)
		assert.Subset(t, c.expected, selected, name)
	}
}
