package sizing

import (
	"math"
	"time"
)

const (
	// minWindowDuration and minSampleCount keep one burst of returns from deciding a probe.
	minWindowDuration = 200 * time.Millisecond
	minSampleCount    = 20
	// A window is precise enough to start a probe at maxStdError. maxWindowDuration
	// keeps a noisy load from delaying the probes indefinitely.
	maxStdError       = 0.1
	maxWindowDuration = 3 * time.Second
	// driftError is the standard error that a window of minWindowDuration has however many samples
	// it has, because a real server's speed varies from moment to moment.
	driftError = 0.03
	// confidence is how many standard errors make a difference significant.
	confidence = 2.5
)

// window summarizes the borrows that ended during one period at one size limit.
//
// Its latency is the square of the mean square root of the use times. The
// arithmetic mean is too noisy when one query in 50 takes 2 s, and the geometric
// mean misses contention that affects only the slowest fifth of the queries.
type window struct {
	duration    time.Duration
	borrowCount float64
	activeSum   float64    // of Sample.ActiveCount
	rootSum     float64    // of the square roots of the successful borrows' use times, in seconds
	powerSums   [5]float64 // of those use times raised to the index; index 0 is their count
}

func (w *window) add(sample Sample, duration time.Duration) {
	w.duration = duration
	w.borrowCount++
	w.activeSum += float64(sample.ActiveCount)
	if !sample.HasFailed {
		useTime := max(sample.UseTime, time.Microsecond).Seconds() // A coarse clock may report 0.
		power := 1.0
		for i := range w.powerSums {
			w.powerSums[i] += power
			power *= useTime
		}
		w.rootSum += math.Sqrt(useTime)
	}
}

// merge adds other to w. Once w is long enough to be precise, its samples decay.
func (w *window) merge(other window) {
	decay := 1.0
	if w.duration > maxWindowDuration && w.getSuccessCount() > 20*minSampleCount {
		decay = float64(w.duration) / float64(w.duration+other.duration)
	} else {
		w.duration += other.duration
	}
	w.borrowCount = decay*w.borrowCount + other.borrowCount
	w.activeSum = decay*w.activeSum + other.activeSum
	for i := range w.powerSums {
		w.powerSums[i] = decay*w.powerSums[i] + other.powerSums[i]
	}
	w.rootSum = decay*w.rootSum + other.rootSum
}

func (w *window) getSuccessCount() float64 { return w.powerSums[0] }

func (w *window) isUsable() bool {
	return w.duration >= minWindowDuration && w.getSuccessCount() >= minSampleCount
}

func (w *window) isPrecise() bool {
	return w.isUsable() && (w.getStdError() <= maxStdError || w.duration >= maxWindowDuration)
}

func (w *window) getLogActiveCount() float64 { return math.Log(w.activeSum / w.borrowCount) }

// getLogLatency returns the logarithm of the latency per successful borrow. Deadlines
// cut off the slowest borrows, so without the second term an overload would look fast.
func (w *window) getLogLatency() float64 {
	return 2*math.Log(w.rootSum/w.getSuccessCount()) + math.Log(w.borrowCount/w.getSuccessCount())
}

// getStdError returns the standard error of getLogLatency.
func (w *window) getStdError() float64 {
	return w.computeStdError(4 * (w.powerSums[1]/(w.rootSum*w.rootSum) - 1/w.getSuccessCount()))
}

func (w *window) computeStdError(samplingVariance float64) float64 {
	driftVariance := driftError * driftError * minWindowDuration.Seconds() / w.duration.Seconds()
	return math.Sqrt(max(0, samplingVariance) + driftVariance)
}

// compareLatency returns ln(latency of b / latency of a), and its standard error.
func compareLatency(a, b *window) (logRatio, stdError float64) {
	return b.getLogLatency() - a.getLogLatency(), math.Hypot(a.getStdError(), b.getStdError())
}

// getLogSlowLatency returns the logarithm of the mean use time weighted by itself, and its standard
// error. It describes the borrows that occupy the connections, however many short ones there are.
func (w *window) getLogSlowLatency() (logLatency, stdError float64) {
	s := &w.powerSums
	variance := s[4]/(s[2]*s[2]) - 2*s[3]/(s[1]*s[2]) + s[2]/(s[1]*s[1]) // of ln(s[2] / s[1]), by the delta method
	return math.Log(s[2] / s[1] * w.borrowCount / s[0]), w.computeStdError(variance)
}

// isMixed reports whether w has both short and much slower borrows. For exponentially
// distributed use times, the ratio of the two latencies is 2.5.
func (w *window) isMixed() bool {
	logSlowLatency, _ := w.getLogSlowLatency()
	return logSlowLatency-w.getLogLatency() > math.Log(4)
}

// compareSlowLatency is compareLatency for getLogSlowLatency.
func compareSlowLatency(a, b *window) (logRatio, stdError float64) {
	logA, errorA := a.getLogSlowLatency()
	logB, errorB := b.getLogSlowLatency()
	return logB - logA, math.Hypot(errorA, errorB)
}
