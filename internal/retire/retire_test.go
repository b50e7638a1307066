package retire

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool/internal/clock"
)

const (
	ms     = clock.Instant(time.Millisecond)
	second = 1000 * ms
)

func TestNewLifetimeSpreadsRetirementsEvenlyOverLastQuarter(t *testing.T) {
	tracker := NewTracker(0.3)
	var countByInterval [5]int
	for range 100 {
		lifetime := tracker.NewLifetime(100*time.Second, time.Second, 0)
		require.Equal(t, 100*second, lifetime.ExpiresAt)
		require.Equal(t, lifetime.RetireAt-3*second, lifetime.ReplaceAt)
		countByInterval[(lifetime.RetireAt-75*second)/(5*second)]++
	}
	assert.InDeltaSlice(t, []int{20, 20, 20, 20, 20}, countByInterval[:], 2)
	assert.Equal(t, Unlimited, tracker.NewLifetime(0, time.Second, 0))
}

func TestPostponeNeverExceedsExpiresAt(t *testing.T) {
	for name, c := range map[string]struct {
		now, expectedRetireAt clock.Instant
		isPostponed           bool
	}{
		"well before": {8 * second, 8*second + 100*ms, true},
		"just before": {10*second - ms, 10 * second, true},
		"at expiry":   {10 * second, 10 * second, false},
	} {
		t.Run(name, func(t *testing.T) {
			lifetime := Lifetime{RetireAt: 8 * second, ExpiresAt: 10 * second}
			assert.Equal(t, c.isPostponed, lifetime.Postpone(1600*time.Millisecond, c.now))
			assert.Equal(t, c.expectedRetireAt, lifetime.RetireAt)
		})
	}
}

func TestRetireNeverLowersTheMaxRetiredID(t *testing.T) {
	tracker := NewTracker(0)
	assert.Equal(t, []bool{false, true, false, false},
		[]bool{tracker.Retire(0), tracker.Retire(5), tracker.Retire(5), tracker.Retire(3)})
	assert.Equal(t, []bool{true, false}, []bool{tracker.IsRetired(5), tracker.IsRetired(6)})
}

func TestRecordRefreshIsGradualOnlyIfRepeatedWhileWaitersFail(t *testing.T) {
	for name, c := range map[string]struct {
		refreshTimes          []clock.Instant
		lastWaiterFailedAt    clock.Instant
		isRepeated, isGradual bool
	}{
		"first":                     {[]clock.Instant{0}, 0, false, false},
		"repeated briefly":          {[]clock.Instant{0, 500 * ms}, 500 * ms, true, false},
		"repeated for a second":     {[]clock.Instant{0, 500 * ms, second}, 500 * ms, true, true},
		"repeated without failures": {[]clock.Instant{0, 500 * ms, second}, clock.MinInstant, true, false},
		"after a pause":             {[]clock.Instant{0, 500 * ms, 2 * second}, 2 * second, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			tracker := NewTracker(0)
			var isRepeated, isGradual bool
			for _, now := range c.refreshTimes {
				isRepeated, isGradual = tracker.RecordRefresh(7, time.Second, c.lastWaiterFailedAt, now)
			}
			assert.Equal(t, []bool{c.isRepeated, c.isGradual, c.isGradual},
				[]bool{isRepeated, isGradual, tracker.IsInGradualRefresh(7)})
			assert.False(t, tracker.IsInGradualRefresh(8))
		})
	}
}

func TestRecordRefusedWriteReplacesAllOnceThenOnePerSecond(t *testing.T) {
	tracker := NewTracker(0)
	for _, step := range []struct {
		now      clock.Instant
		expected Action
	}{
		{0, ReplaceAll}, {999 * ms, ReplaceNone}, {second, ReplaceOne}, {30 * second, ReplaceOne},
		{60 * second, ReplaceAll},
	} {
		assert.Equal(t, step.expected, tracker.RecordRefusedWrite(1, step.now), "at %v", step.now.Sub(0))
	}
}

func TestRecordWriteOnNewerConnRetiresThoseThatRefused(t *testing.T) {
	for name, c := range map[string]struct {
		id, expectedMaxID uint64
		now               clock.Instant
	}{
		"newer connection":          {6, 5, second},
		"older connection":          {4, 0, second},
		"after the failover window": {6, 0, 30 * second},
	} {
		t.Run(name, func(t *testing.T) {
			tracker := NewTracker(0)
			tracker.RecordRefusedWrite(5, 0)
			assert.Equal(t, c.expectedMaxID, tracker.RecordWrite(c.id, c.now))
			assert.Zero(t, tracker.RecordWrite(c.id, c.now), "second write")
		})
	}
}

func TestRecordBadConnRetiresOldConnsOnlyForAFailedRetry(t *testing.T) {
	for name, c := range map[string]struct {
		second        Borrow
		expectedMaxID uint64
	}{
		"retry on an old connection": {Borrow{ConnID: 2, Seq: 101, At: ms}, 10},
		"retry on a new connection":  {Borrow{ConnID: 11, Seq: 101, At: ms}, 0},
		"concurrent borrow":          {Borrow{ConnID: 2, Seq: 99, At: 0}, 0},
		"much later borrow":          {Borrow{ConnID: 2, Seq: 101, At: 2 * second}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			tracker := NewTracker(0)
			require.Zero(t, tracker.RecordBadConn(Borrow{ConnID: 1, Seq: 100}, Borrow{ConnID: 10, Seq: 100}))
			assert.Equal(t, c.expectedMaxID,
				tracker.RecordBadConn(c.second, Borrow{ConnID: 11, Seq: 101, At: c.second.At}))
		})
	}
}
