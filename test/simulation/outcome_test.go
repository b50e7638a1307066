package simulation

import (
	"fmt"
	"math"
	"time"
)

const maxDuration = time.Duration(math.MaxInt64)

// outcome is the result of one request.
type outcome struct {
	startedAt, endedAt time.Duration
	err                error
}

// outcomes is sorted by endedAt.
type outcomes []outcome

func (all outcomes) filter(predicate func(outcome) bool) (matches outcomes) {
	for _, o := range all {
		if predicate(o) {
			matches = append(matches, o)
		}
	}
	return matches
}

func (all outcomes) filterByStart(from, to time.Duration) outcomes {
	return all.filter(func(o outcome) bool { return from <= o.startedAt && o.startedAt < to })
}

func (all outcomes) filterByEnd(from, to time.Duration) outcomes {
	return all.filter(func(o outcome) bool { return from <= o.endedAt && o.endedAt < to })
}

func (all outcomes) countSuccesses() int {
	return len(all.filter(func(o outcome) bool { return o.err == nil }))
}

func (all outcomes) countFailures() int { return len(all) - all.countSuccesses() }

func (all outcomes) getSuccessRatio() float64 {
	return float64(all.countSuccesses()) / float64(len(all))
}

// getTimeToFirstSuccess returns the time from after to the end of the next successful request.
func (all outcomes) getTimeToFirstSuccess(after time.Duration) time.Duration {
	for _, o := range all {
		if o.err == nil && o.endedAt >= after {
			return o.endedAt - after
		}
	}
	return maxDuration
}

// getTimeToLastFailure returns the time from after to the start of the last failed request.
func (all outcomes) getTimeToLastFailure(after time.Duration) (last time.Duration) {
	for _, o := range all {
		if o.err != nil {
			last = max(last, o.startedAt-after)
		}
	}
	return last
}

func (all outcomes) String() string {
	return fmt.Sprintf("%d of %d (%.1f%%)", all.countSuccesses(), len(all), 100*all.getSuccessRatio())
}
