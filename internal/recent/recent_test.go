package recent

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool/internal/clock"
)

func TestEmptyCounterHasNoRecentEvent(t *testing.T) {
	events := new(Counter).GetEvents(0)
	assert.Zero(t, events.Count)
	assert.False(t, events.IsAnyWithin(time.Hour))
}

func TestCountIsBetweenExactCountsOfLast55And60Seconds(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	maxGaps := []time.Duration{time.Second, time.Second, 10 * time.Second, 30 * time.Second, 3 * time.Minute}
	var counter Counter
	var times []clock.Instant
	var now clock.Instant
	countWithin := func(period time.Duration) (count int) {
		for _, at := range times {
			if now.Sub(at) < period {
				count++
			}
		}
		return count
	}
	for range 2000 {
		counter.Add(now)
		times = append(times, now)
		gap := time.Duration(random.Int64N(int64(maxGaps[random.IntN(len(maxGaps))])))
		now = now.Add(gap)

		events := counter.GetEvents(now)
		require.Equal(t, gap, events.Age)
		require.GreaterOrEqual(t, events.Count, countWithin(55*time.Second))
		require.LessOrEqual(t, events.Count, countWithin(time.Minute))
	}
}

func TestEventWithEarlierTimeIsCounted(t *testing.T) {
	var counter Counter
	now := clock.Instant(time.Hour)
	counter.Add(now)
	counter.Add(now - 1)
	assert.Equal(t, Events{Count: 2}, counter.GetEvents(now-1))
}
