package health

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pool/pool/internal/clock"
)

const second = clock.Instant(time.Second)

func addSlowCheck(m *Monitor[int]) *Check[int] {
	check := new(Check[int])
	m.Add(check, 0)
	m.MarkSlow(check)
	m.MarkSlow(check)
	return check
}

func TestMaxConcurrentChecksDependsOnSlowChecksAndTimeouts(t *testing.T) {
	const waiterCount = 3
	for name, c := range map[string]struct {
		prepare                         func(*Monitor[int])
		isSuspect                       bool
		expected, expectedAfterDeadConn int
	}{
		"no check":             {func(*Monitor[int]) {}, false, 3, checkFanOut},
		"two slow checks":      {func(m *Monitor[int]) { addSlowCheck(m); addSlowCheck(m) }, true, 4, 4},
		"slow check has ended": {func(m *Monitor[int]) { m.Remove(addSlowCheck(m)) }, false, 3, checkFanOut},
		"timeout":              {func(m *Monitor[int]) { m.RecordTimeout(second) }, true, 3, 3},
		"dial after timeout": {
			func(m *Monitor[int]) { m.RecordTimeout(second); m.RecordDial(9 * second) }, true, 6, 6,
		},
		"round trip after timeout": {
			func(m *Monitor[int]) { m.RecordTimeout(second); m.RecordRoundTrip(9 * second) }, false, 3, checkFanOut,
		},
	} {
		t.Run(name, func(t *testing.T) {
			var m Monitor[int]
			c.prepare(&m)
			assert.Equal(t, c.isSuspect, m.IsNetworkSuspect())
			assert.Equal(t, c.expected, m.MaxConcurrentChecks(waiterCount, false))
			assert.Equal(t, c.expectedAfterDeadConn, m.MaxConcurrentChecks(waiterCount, true))
		})
	}
}

func TestTimeoutCausesOneRecheckOnceTheServerHasResponded(t *testing.T) {
	const startedAt = 10 * second
	for name, c := range map[string]struct {
		roundTripAt       clock.Instant
		rechecksAtTimeout bool
	}{
		"before the check":          {startedAt - second, false},
		"before the check was slow": {startedAt + second - 1, false},
		"while the check was slow":  {startedAt + second, true},
	} {
		t.Run(name, func(t *testing.T) {
			var m Monitor[int]
			assert.False(t, m.RecordRoundTrip(c.roundTripAt))
			assert.Equal(t, c.rechecksAtTimeout, m.RecordTimeout(startedAt))
			assert.Equal(t, !c.rechecksAtTimeout, m.RecordRoundTrip(20*second))
			assert.False(t, m.RecordRoundTrip(21*second))
			assert.Equal(t, startedAt, m.LastTimedOutStart())
		})
	}
}

func TestAllYieldsRunningChecksOldestFirst(t *testing.T) {
	var m Monitor[int]
	checks := make([]Check[int], 3)
	for i := range checks {
		m.Add(&checks[i], i)
	}
	m.Remove(&checks[1])
	assert.Equal(t, []int{0, 2}, slices.Collect(m.All()))
}
