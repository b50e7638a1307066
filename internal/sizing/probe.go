package sizing

import (
	"math"
	"time"

	"github.com/pool/pool/internal/clock"
)

const (
	// A probe multiplies or divides the limit by a step. maxStep reaches a distant
	// server's best limit in seconds, and minStep finds a narrow optimum.
	minStep, maxStep = 1.2, 2.0
	// maxStdErrorForSmallerStep keeps the step large after an inconclusive probe of
	// a noisy load, in which a smaller step would be even harder to measure.
	maxStdErrorForSmallerStep = 0.04
	// undecidableStdError is the noise above which an inconclusive probe keeps the higher limit.
	// Without that, slow and variable queries could leave the limit at its minimum.
	undecidableStdError = 0.12
	// maxBackoff is the longest delay between probes, in probe durations. It bounds
	// the throughput that probes cost in a steady load.
	maxBackoff = 16
	// steadyAfter is how long after its last new high the limit counts as steady. Probes then
	// exceed that high only by minStep, so that they reuse idle connections and cause no logins.
	steadyAfter = 15 * time.Second
	// maxElasticity is the elasticity up to which the higher limit is better.
	maxElasticity = 0.7
	// maxCongestedElasticity replaces it when latency is above the baseline. Each of four
	// pools on one overloaded server measures 0.4, and together they lose by growing.
	maxCongestedElasticity = 0.25
	// loadChangeThreshold is the change of log latency, at a constant limit, that
	// cancels the backoff. Twice as much also discards the baseline.
	loadChangeThreshold = 0.5
)

// probeSchedule plans the probes in one direction.
type probeSchedule struct {
	step    float64
	backoff int // the last delay, in probe durations
	nextAt  clock.Instant
}

// baseline is the latency of the server without congestion. The zero value is unknown.
type baseline struct {
	logLatency float64
	limit      int // the lowest limit at which latency has been measured
}

func (b *baseline) record(w *window, limit int) {
	if logLatency := w.getLogLatency() + w.getStdError(); b.limit == 0 {
		*b = baseline{logLatency, limit}
	} else {
		*b = baseline{min(b.logLatency, logLatency), min(b.limit, limit)}
	}
}

// getHeadroom returns how far w's log latency may rise at limit before that is
// congestion. The allowance grows with the limit, because earlier probes have shown a gain.
func (b *baseline) getHeadroom(w *window, limit int) float64 {
	growth := math.Log(float64(limit) / float64(b.limit))
	return b.logLatency + growth*growth/4 - w.getLogLatency()
}

// updateReference moves the current samples to the reference, unless the load has changed.
func (c *Controller) updateReference(now clock.Instant) {
	if c.reference.isUsable() {
		change, stdError := compareLatency(&c.reference, &c.current)
		if certainChange := math.Abs(change) - confidence*stdError; certainChange > loadChangeThreshold {
			if certainChange > 2*loadChangeThreshold {
				c.baseline = baseline{}
			}
			c.SetLimit(c.limit, now)
			return
		}
	}
	c.reference.merge(c.current)
	c.current, c.currentSince = window{}, now
}

// startProbe starts a probe if one is due. Under congestion it halves the limit, or
// doubles the min limit, because only a large step shows whether this pool is the cause.
func (c *Controller) startProbe(now clock.Instant) {
	c.baseline.record(&c.reference, c.limit)
	isCongested := c.baseline.getHeadroom(&c.reference, c.limit) < -2*c.reference.getStdError()
	upStep, downStep := c.up.step, c.down.step
	if isCongested {
		upStep, downStep = maxStep, maxStep
	}
	switch limit := c.limit; {
	case limit < c.maxLimit && now >= max(c.up.nextAt, c.stallBackoffUntil) && (!isCongested || limit == c.minLimit):
		if now > c.highestAt.Add(steadyAfter) {
			upStep = min(upStep, max(minStep, float64(c.highestLimit)/float64(limit)))
		}
		c.changeLimit(int(math.Ceil(float64(limit)*upStep-1e-9)), now) // Rounding must not exceed highestLimit.
		c.previousLimit = limit
	case limit > c.minLimit && now >= c.down.nextAt:
		c.changeLimit(int(float64(limit)/downStep), now)
		c.previousLimit = limit
	}
}

// comparison is the result of a probe.
type comparison struct {
	isHigherBetter, isSignificant bool
	isUndecidable                 bool // the samples are too noisy, so the higher limit wins, as database/sql has none
	stdError                      float64
}

// compareLimits decides between the windows of a lower and a higher limit. If the higher is better
// despite a latency above the baseline, that latency is not congestion, and logBaseline is above c's.
func (c *Controller) compareLimits(low, high *window, isSaturated bool) (result comparison, logBaseline float64) {
	activeChange := high.getLogActiveCount() - low.getLogActiveCount()
	latencyChange, stdError := compareLatency(low, high)
	// A higher limit may admit more of the slow requests without making any request slower.
	slowChange, slowError := compareSlowLatency(low, high)
	isMixChange := math.Abs(slowChange)+confidence*slowError < latencyChange || low.isMixed() && math.Abs(slowChange) < latencyChange
	if isMixChange {
		latencyChange, stdError = math.Abs(slowChange), slowError
	}

	headroom := c.baseline.getHeadroom(low, max(c.limit, c.previousLimit))
	allowedChange := min(max(headroom-confidence*stdError, maxCongestedElasticity*activeChange), maxElasticity*activeChange)
	if !isSaturated { // No caller waits, so only a significant loss justifies a queue.
		allowedChange = maxElasticity*max(0, activeChange) + confidence*stdError
	}
	margin, isCongested := allowedChange-latencyChange, headroom < -2*stdError
	result = comparison{isSignificant: math.Abs(margin) >= confidence*stdError, stdError: stdError}
	result.isUndecidable = !result.isSignificant && (isMixChange || stdError > undecidableStdError && !isCongested && latencyChange < maxElasticity*activeChange)
	if isCongested { // Noise from other pools' probes must not decide.
		margin -= stdError
	}
	switch result.isHigherBetter = margin > 0 || result.isUndecidable; {
	case result.isHigherBetter && isMixChange:
		return result, high.getLogLatency() - latencyChange
	case result.isHigherBetter && headroom < 0 && !result.isUndecidable:
		return result, min(low.getLogLatency(), high.getLogLatency())
	}
	return result, c.baseline.logLatency
}

// evaluateProbe keeps or reverts the probed limit, once the result is significant
// or the probe has run for maxWindowDuration.
func (c *Controller) evaluateProbe(isSaturated bool, now clock.Instant) {
	isUpward := c.limit > c.previousLimit
	low, high, probed, opposite := &c.reference, &c.current, &c.up, &c.down
	if !isUpward {
		low, high, probed, opposite = high, low, opposite, probed
		c.baseline.record(low, c.limit)
	}
	result, logBaseline := c.compareLimits(low, high, isSaturated)
	// Short borrows end first, so a lower limit must not win before the slow ones have been sampled.
	logSlowLatency, _ := high.getLogSlowLatency()
	isPremature := !result.isHigherBetter && c.current.duration.Seconds() < 2*math.Exp(logSlowLatency)
	if (isPremature || !result.isSignificant && isSaturated) && c.current.duration < maxWindowDuration {
		return
	}
	c.baseline.logLatency = max(c.baseline.logLatency, logBaseline)
	if result.isHigherBetter != isUpward {
		if result.isUndecidable {
			probed.step = maxStep
		} else if result.isSignificant || result.stdError < maxStdErrorForSmallerStep {
			probed.step = max(math.Sqrt(probed.step), minStep)
		}
		c.revertProbe(probed, now)
		return
	}
	if *probed = (probeSchedule{step: probed.step}); result.isSignificant {
		probed.step = min(probed.step*probed.step, maxStep)
	}
	*opposite = probeSchedule{step: minStep, backoff: 2, nextAt: now.Add(2 * now.Sub(c.changedAt))}
	c.reference, c.current, c.currentSince, c.previousLimit = c.current, window{}, now, 0
}

func (c *Controller) revertProbe(probed *probeSchedule, now clock.Instant) {
	probed.backoff = min(max(2, 4*probed.backoff), maxBackoff)
	probed.nextAt = now.Add(time.Duration(probed.backoff) * now.Sub(c.changedAt))
	c.changeLimit(c.previousLimit, now)
	c.previousLimit = 0
}
