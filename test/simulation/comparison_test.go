package simulation

import (
	"fmt"
	"math"
	"slices"
	"time"
)

// tolerance is the fraction by which the pool may be worse than the baseline.
//
// When connections are scarce, one workload's gain is another's loss, and database/sql
// favours the workload with the most waiters. A pool that serves a starved workload must
// take that time from the others, so no workload is guaranteed its baseline result. The
// measure is useful work: the query time of the successful requests. These are regressions:
//
//   - the total useful work is significantly lower;
//   - one workload gets significantly less than its fair share, which is its baseline
//     result, up to an equal share of the total;
//   - either of those holds from recoveryLimit after a fault, or the first success after
//     the fault is later by more than recoveryLimit;
//   - callers with no deadline, which can afford to wait, fail significantly more often;
//   - with no fault, one workload fails significantly more often, and none less often.
//
// The fair share is a quarter as large for a workload that is only delayed, because delay
// costs less than another's errors, and for one whose deadline is similar to another's,
// because the pool cannot distinguish the two. isSignificantlyBelow defines "significantly".
const tolerance = 0.15

// isSignificantlyBelow compares two request counts. It allows for tolerance, two standard deviations
// of a Poisson count, and two requests for the smallest counts.
func isSignificantlyBelow(actual, expected float64) bool {
	return actual < (1-tolerance)*expected-2*math.Sqrt(expected)-2
}

// result holds the outcomes of one workload on the pool and on the baseline.
type result struct {
	workload
	pooled, baseline outcomes
}

// hasMoreFailures ignores one request in 50, which a cold start alone can cost either implementation.
func (r result) hasMoreFailures() bool {
	return isSignificantlyBelow(float64(r.baseline.countFailures()), float64(r.pooled.countFailures()-len(r.pooled)/50))
}

// countSuccesses counts the successes between from and to. Requests that the pool finished before
// from, while the baseline still had them queued, count for the pool.
func (r result) countSuccesses(from, to time.Duration) (pooled, baseline float64) {
	lead := max(0, r.pooled.filterByEnd(0, from).countSuccesses()-r.baseline.filterByEnd(0, from).countSuccesses())
	return float64(lead + r.pooled.filterByEnd(from, to).countSuccesses()),
		float64(r.baseline.filterByEnd(from, to).countSuccesses())
}

// findRegressions describes each way in which the pool was significantly worse.
func (s scenario) findRegressions(results []result) (regressions []string) {
	if s.fault.failsFast() {
		results = slices.Clone(results)
		for i, r := range results {
			results[i].baseline = r.baseline.filterByStart(s.fault.end, maxDuration)
			results[i].pooled = r.pooled.filter(func(o outcome) bool {
				return o.startedAt >= s.fault.end || o.err == nil
			})
		}
	}
	regressions = s.findLostWork("in the whole run", 0, results)
	if s.fault != (fault{}) {
		regressions = append(regressions, s.findLostWork("after the fault", s.fault.end+recoveryLimit, results)...)
		regressions = append(regressions, s.findLateRecovery(results)...)
	}
	someFailLess := slices.ContainsFunc(results, func(r result) bool {
		return r.pooled.countFailures() < r.baseline.countFailures()
	})
	for i, r := range results {
		if r.hasMoreFailures() && (r.deadline == 0 && !s.resemblesDeadlock() || s.fault == fault{} && !someFailLess) {
			regressions = append(regressions, fmt.Sprintf("workload %d fails more often", i))
		}
	}
	return regressions
}

// failsFast reports whether the pool deliberately gives every caller the dial error, while
// database/sql fails so slowly that its queue outlasts the fault. The pool must then match it only for
// requests that start after the fault.
func (f fault) failsFast() bool {
	return f.logins == refused && (f.sessions == killed || f.start == 0) && f.end-f.start > 500*ms
}

// resemblesDeadlock reports whether no connection may be returned for so long that the pool
// deliberately fails the callers that have no deadline.
func (s scenario) resemblesDeadlock() bool {
	f := s.fault
	isLong := f.end-f.start > 25*time.Second
	return f.sessions == unresponsive || f.logins == delayed && isLong ||
		f.logins == timingOut && (isLong || s.driver.ignoresContext)
}

func (s scenario) findLostWork(when string, from time.Duration, results []result) (regressions []string) {
	var pooledWork, baselineWork, baselineSquares float64
	for _, r := range results {
		pooled, baseline := r.countSuccesses(from, s.until)
		queryTime := r.getQueryTime().Seconds()
		pooledWork += pooled * queryTime
		baselineWork += baseline * queryTime
		baselineSquares += baseline * queryTime * queryTime
	}
	// The total varies by chance in steps of the query time that dominates it.
	step := baselineSquares / baselineWork
	if baselineWork > 0 && isSignificantlyBelow(pooledWork/step, baselineWork/step) {
		regressions = append(regressions,
			fmt.Sprintf("%s, %.1f s of work against %.1f s", when, pooledWork, baselineWork))
	}
	for i, r := range results {
		pooled, baseline := r.countSuccesses(from, s.until)
		fairShare := min(baseline, baselineWork/float64(len(results))/r.getQueryTime().Seconds())
		if !r.hasMoreFailures() || s.hasSimilarDeadline(i) {
			fairShare /= 4
		}
		if isSignificantlyBelow(pooled, fairShare) {
			regressions = append(regressions,
				fmt.Sprintf("%s, workload %d succeeds %.0f times against %.0f", when, i, pooled, baseline))
		}
	}
	return regressions
}

// findLateRecovery allows for the longest request, because the implementations may serve requests in
// different orders. It skips runs in which the times are random: when successes are rare, or when the
// fault prolongs whichever queries are running.
func (s scenario) findLateRecovery(results []result) []string {
	pooled, baseline, longest := maxDuration, maxDuration, time.Duration(0)
	for _, r := range results {
		pooled = min(pooled, r.pooled.getTimeToFirstSuccess(s.fault.end))
		baseline = min(baseline, r.baseline.getTimeToFirstSuccess(s.fault.end))
		longest = max(longest, r.getQueryTime())
	}
	margin := recoveryLimit + s.dialDuration + longest
	isRandom := s.fault.sessions == unresponsive || s.fault.sessions == slowed || baseline > margin
	if isRandom || pooled <= baseline+margin {
		return nil
	}
	return []string{fmt.Sprintf("the first success comes %v after the fault, against %v", pooled, baseline)}
}

func (s scenario) hasSimilarDeadline(i int) bool {
	own := s.workloads[i].deadline
	for j, other := range s.workloads {
		if j != i && other.deadline <= 2*own && own <= 2*other.deadline {
			return true
		}
	}
	return false
}
