package waitqueue

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool/internal/clock"
)

func TestQueueMatchesSliceModelUnderRandomOperations(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var (
		q        Queue[int]
		expected []*Entry[int]
	)
	for now := range clock.Instant(20_000) {
		e := &Entry[int]{EnqueuedAt: now,
			Deadline: []clock.Instant{clock.MaxInstant, now + 40, now + 400, now/100*100 + 200}[random.IntN(4)]}
		switch choice := random.IntN(10); {
		case choice < 4:
			q.Push(e, false)
			expected = append(expected, e)
		case choice == 4:
			q.Push(e, true)
			expected = slices.Insert(expected, 0, e)
		}
		for len(expected) > 0 && random.IntN(5) < 2 {
			removed := expected[random.IntN(len(expected))]
			if random.IntN(2) == 0 {
				removed = q.Next(0, now)
				require.True(t, q.IsDeadlineAtRisk(now) || removed == expected[0])
				q.RecordGrant(removed, now)
			}
			q.Remove(removed)
			expected = slices.Delete(expected, slices.Index(expected, removed), slices.Index(expected, removed)+1)
		}
		require.Len(t, expected, q.Len())
		require.True(t, slices.Equal(expected, slices.Collect(q.All())))
	}
}

// grantNext returns the values of the next n callers.
func grantNext(q *Queue[string], n int, now time.Duration) (granted []string) {
	for range n {
		e := q.Next(1, clock.Instant(now))
		grant := q.RecordGrant(e, clock.Instant(now))
		q.Remove(e)
		q.RecordReturn(&grant, 0, clock.Instant(now))
		granted = append(granted, e.Value)
	}
	return granted
}

func pushWaiter(q *Queue[string], name string, enqueuedAt, deadline time.Duration) *Entry[string] {
	e := &Entry[string]{Value: name, EnqueuedAt: clock.Instant(enqueuedAt), Deadline: clock.Instant(deadline),
		Background: name == "job"}
	q.Push(e, false)
	return e
}

const ms = time.Millisecond

func TestNextPrefersOldestWithEnoughTimeThenNewest(t *testing.T) {
	for name, c := range map[string]struct {
		timeout, avgUseTime time.Duration
		expected            []string
	}{
		"half of a short deadline":   {100 * ms, 0, []string{"40%", "20%", "60%", "80%"}},
		"a quarter of a long one":    {time.Minute, 0, []string{"60%", "40%", "20%", "80%"}},
		"a quarter of a second":      {time.Second, 0, []string{"60%", "40%", "20%", "80%"}},
		"twice the average use time": {100 * ms, 35 * ms, []string{"20%", "40%", "60%", "80%"}},
	} {
		t.Run(name, func(t *testing.T) {
			var q Queue[string]
			first := pushWaiter(&q, "first", 0, c.timeout)
			grant := q.RecordGrant(first, 0)
			q.Remove(first)
			q.RecordReturn(&grant, 0, clock.Instant(c.avgUseTime))
			for _, used := range []time.Duration{80, 60, 40, 20} {
				enqueuedAt := time.Hour - c.timeout*used/100
				pushWaiter(&q, fmt.Sprintf("%d%%", used), enqueuedAt, enqueuedAt+c.timeout)
			}
			assert.Equal(t, c.expected, grantNext(&q, 4, time.Hour))
		})
	}
}

// load is callers that arrive at a fixed interval.
type load struct{ interval, timeout, useTime time.Duration }

// measureShareOfFirstLoad simulates one connection for two minutes, and returns the share of
// the second minute that went to the first load.
func measureShareOfFirstLoad(dial time.Duration, loads ...load) float64 {
	var (
		q            Queue[int]
		enqueuedAt   = make([]clock.Instant, len(loads))
		totalUseTime time.Duration
	)
	for now := clock.Instant(time.Second); now.Sub(0) < 2*time.Minute; {
		for i, l := range loads {
			for ; enqueuedAt[i] <= now; enqueuedAt[i] = enqueuedAt[i].Add(l.interval) {
				q.Push(&Entry[int]{Value: i, EnqueuedAt: enqueuedAt[i],
					Deadline: enqueuedAt[i].DeadlineAfter(l.timeout)}, false)
			}
		}
		for e := range q.All() {
			if e.Deadline <= now {
				q.Remove(e)
			}
		}
		e := q.Next(0, now)
		grant, start := q.RecordGrant(e, now), now
		q.Remove(e)
		now = min(now.Add(loads[e.Value].useTime), e.Deadline)
		q.RecordReturn(&grant, dial, now)
		if now == e.Deadline {
			now = now.Add(dial)
		}
		if e.Value == 0 && start.Sub(0) >= time.Minute {
			totalUseTime += now.Sub(start)
		}
	}
	return totalUseTime.Minutes()
}

func TestClassesUnderOverloadShareUseTimeByWeight(t *testing.T) {
	short := load{20 * ms, 2 * time.Second, 25 * ms}
	assert.InDelta(t, 0.5, measureShareOfFirstLoad(0, short, load{200 * ms, 8 * time.Second, 400 * ms}), 0.05,
		"both deadlines are at risk")
	jobs := load{200 * ms, 0, 400 * ms}
	assert.InDelta(t, 0.8, measureShareOfFirstLoad(0, short, jobs), 0.05, "one has no deadline")
	assert.InDelta(t, 0.25, measureShareOfFirstLoad(200*ms, load{20 * ms, 100 * ms, time.Second}, jobs), 0.05,
		"one times out during its queries")
}

func TestRequestThatTimesOutInProgressLowersPriorityOfItsClass(t *testing.T) {
	var q Queue[string]
	first := pushWaiter(&q, "timed out", 0, 100*ms)
	grant := q.RecordGrant(first, 0)
	q.Remove(first)
	q.RecordReturn(&grant, 0, clock.Instant(ms))
	second := pushWaiter(&q, "timed out", ms, 100*ms)
	pushWaiter(&q, "same class", 60*ms, 160*ms)
	pushWaiter(&q, "other", 61*ms, time.Hour)
	require.Equal(t, "timed out", q.Next(0, clock.Instant(99*ms)).Value)
	q.Remove(second)
	assert.Equal(t, []string{"other", "same class"}, grantNext(&q, 2, 100*ms))
}

func TestOneLongBorrowAddsBoundedCostToItsClass(t *testing.T) {
	var q Queue[string]
	now := time.Minute
	for i := range time.Duration(100) {
		pushWaiter(&q, "no deadline", i, time.Duration(clock.MaxInstant))
		pushWaiter(&q, "with deadline", i, 3*time.Minute+i)
	}
	grantFor := func(useTime time.Duration) string {
		e := q.Next(0, clock.Instant(now))
		grant := q.RecordGrant(e, clock.Instant(now))
		q.Remove(e)
		now += useTime
		q.RecordReturn(&grant, 0, clock.Instant(now))
		return e.Value
	}
	for range 10 {
		grantFor(ms)
	}
	for q.Next(0, clock.Instant(now)).Value != "no deadline" {
		grantFor(ms)
	}
	grantFor(10 * time.Second)
	skipCount := 0
	for grantFor(ms) != "no deadline" {
		skipCount++
	}
	assert.InDelta(t, maxUseTimeRatio*lowPriorityWeight, skipCount, 1)
}

func TestRequestInProgressGoesFirstUntilLoopGrantThreshold(t *testing.T) {
	var q Queue[string]
	pushWaiter(&q, "in progress", 0, 1000)
	grantNext(&q, 1, 0)
	pushWaiter(&q, "pending", 1, 1001)
	for range loopGrantThreshold {
		pushWaiter(&q, "in progress", 300, 1000)
		require.Equal(t, []string{"in progress"}, grantNext(&q, 1, 300))
	}
	pushWaiter(&q, "in progress", 300, 1000)
	assert.Contains(t, grantNext(&q, 2, 300), "pending")
}

func TestNewestRequestInProgressIsGrantedUntilItFinishes(t *testing.T) {
	var q Queue[string]
	pushWaiter(&q, "a", 0, 1000)
	pushWaiter(&q, "b", 1, 1001)
	pushWaiter(&q, "c", 2, 1002)
	grantNext(&q, 3, 2)
	pushWaiter(&q, "a", 300, 1000)
	pushWaiter(&q, "b", 301, 1001)
	for range 3 {
		pushWaiter(&q, "c", 302, 1002)
		assert.Equal(t, []string{"c"}, grantNext(&q, 1, 302))
	}
}

func TestBackgroundWaiterIsGrantedAfterStarvationThreshold(t *testing.T) {
	var q Queue[string]
	pushWaiter(&q, "job", 0, time.Hour)
	for i := range time.Duration(30) {
		pushWaiter(&q, "request", i, time.Hour+1+i)
	}
	assert.NotContains(t, grantNext(&q, 10, 0), "job")
	assert.Equal(t, "request", q.Next(0, clock.Instant(starvationThreshold)).Value, "at its limit")
	assert.Equal(t, []string{"job", "request"}, grantNext(&q, 2, starvationThreshold))
}

func BenchmarkGrantOneWaiter(b *testing.B) {
	for _, waiting := range []int{10, 100_000} {
		b.Run(fmt.Sprint(waiting), func(b *testing.B) {
			var q Queue[int]
			now := clock.Instant(0)
			for ; q.Len() < waiting; now++ {
				q.Push(&Entry[int]{EnqueuedAt: now, Deadline: now.Add(time.Minute)}, false)
			}
			for ; b.Loop(); now++ {
				e := q.Next(0, now)
				grant := q.RecordGrant(e, now)
				q.Remove(e)
				q.RecordReturn(&grant, 0, now)
				e.EnqueuedAt, e.Deadline = now, now.Add(time.Minute)
				q.Push(e, false)
			}
		})
	}
}
