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
	// maxBackoff is the longest delay between probes, in probe durations. It bounds
	// the throughput that probes cost in a steady load.
	maxBackoff = 16
	// steadyAfter is how long after its last new high the limit counts as steady. Probes then
	// exceed that high only by minStep, so that they reuse idle connections and cause no logins.
	steadyAfter = 15 * time.Second
	// minSaturationDuration is how long callers must wait without a pause before a downward probe. A pool that
	// is 90% utilized often has a brief queue, and a probe would double its p99 latency.
	minSaturationDuration = time.Second
	// backlogDuration replaces it when latency is known to be no worse than at a lower limit. A probe would
	// then only prolong the backlog of a cold start or a burst.
	backlogDuration = 10 * time.Second
	// baselineTolerance is how far log latency may exceed the baseline and count as unchanged. It is twice
	// the standard error of a first probe on 40 ms queries.
	baselineTolerance = 0.3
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

// updateReference moves the current samples to the reference, unless the load has changed.
func (c *Controller) updateReference(now clock.Instant) {
	if c.reference.isUsable() {
		change, stdError := compareLatency(&c.reference, &c.current)
		certainChange := math.Abs(change) - confidence*stdError
		if certainChange > loadChangeThreshold || c.hasNewContention() {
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

// hasNewContention reports whether the slow borrows have become slower near the max limit. A lock that is not
// FIFO delays only some borrows, so the latency of all can stay the same. At lower limits, this test would
// mistake the probes of other pools on the server for a change of the load.
func (c *Controller) hasNewContention() bool {
	isNearMax := 4*c.limit > 3*c.maxLimit
	change, stdError := compareSlowLatency(&c.reference, &c.current)
	return isNearMax && change-confidence*stdError > loadChangeThreshold
}

// isUrgent reports whether probes must not wait for precise measurements, because callers would time out
// first. That ends once an upward probe has shown that more connections do not help.
func (c *Controller) isUrgent(in Input) bool { return in.IsDeadlineAtRisk && c.up.backoff == 0 }

// startProbe starts a probe if one is due. Under congestion it halves the limit, or
// doubles the min limit, because only a large step shows whether this pool is the cause.
func (c *Controller) startProbe(in Input, now clock.Instant) {
	hasReference := c.reference.isPrecise() || c.reference.isUsable() && c.isUrgent(in)
	if !in.IsSaturated || !hasReference {
		return
	}
	limit := c.limit
	c.baseline.record(&c.reference, limit)
	isCongested := c.baseline.getHeadroom(&c.reference, limit) < -2*c.reference.getStdError()
	upStep, downStep := c.up.step, c.down.step
	saturationDuration := minSaturationDuration
	if isCongested {
		upStep, downStep = maxStep, maxStep
	} else if c.baseline.limit < limit {
		saturationDuration = backlogDuration
	}
	if now > c.highestAt.Add(steadyAfter) {
		upStep = min(upStep, max(minStep, float64(c.highestLimit)/float64(limit)))
	}

	canRaise := limit < c.maxLimit && (!isCongested || limit == c.minLimit)
	switch {
	case canRaise && now >= max(c.up.nextAt, c.stall.backoffUntil):
		c.changeLimit(int(math.Ceil(float64(limit)*upStep-1e-9)), now) // Rounding must not exceed highestLimit.
		c.previousLimit = limit
	case limit > c.minLimit && now >= max(c.down.nextAt, c.saturatedSince.Add(saturationDuration)):
		c.changeLimit(int(float64(limit)/downStep), now)
		c.previousLimit = limit
	}
}

// evaluateProbe keeps or reverts the probed limit, once the result is significant
// or the probe has run for maxWindowDuration.
func (c *Controller) evaluateProbe(in Input, now clock.Instant) {
	isUpward := c.limit > c.previousLimit
	low, high := &c.reference, &c.current
	probed, opposite := &c.up, &c.down
	if !isUpward {
		low, high = high, low
		probed, opposite = opposite, probed
		c.baseline.record(low, c.limit)
	}
	result := c.compareLimits(low, high, in.IsSaturated)
	// When deadlines are at risk, the higher limit wins unless its latency has risen above the baseline.
	isAtBaseline := high.getLogLatency() < c.baseline.logLatency+baselineTolerance
	winsByDefault := c.isUrgent(in) && isAtBaseline && !result.isSignificant
	isHigherBetter := result.isHigherBetter || winsByDefault

	isDecided := result.isSignificant || winsByDefault || !in.IsSaturated
	// Short borrows end first, so a lower limit must not win before the slow ones have been sampled.
	logSlowLatency, _ := high.getLogSlowLatency()
	isPremature := !isHigherBetter && c.current.duration.Seconds() < 2*math.Exp(logSlowLatency)
	if (!isDecided || isPremature) && c.current.duration < maxWindowDuration {
		return
	}
	c.baseline.logLatency = max(c.baseline.logLatency, result.logBaseline)

	if isHigherBetter != isUpward {
		if result.isUndecidable {
			probed.step = maxStep
		} else if result.isSignificant || result.stdError < maxStdErrorForSmallerStep {
			probed.step = max(math.Sqrt(probed.step), minStep)
		}
		c.revertProbe(probed, now)
		return
	}
	*probed = probeSchedule{step: probed.step}
	if result.isSignificant {
		probed.step = min(probed.step*probed.step, maxStep)
	}
	*opposite = probeSchedule{step: minStep, backoff: 2, nextAt: now.Add(2 * now.Sub(c.changedAt))}
	c.previousLimit = 0
	c.reference = c.current
	c.current, c.currentSince = window{}, now
	if c.isUrgent(in) {
		c.startProbe(in, now)
	}
}

func (c *Controller) revertProbe(probed *probeSchedule, now clock.Instant) {
	probed.backoff = min(max(2, 4*probed.backoff), maxBackoff)
	probed.nextAt = now.Add(time.Duration(probed.backoff) * now.Sub(c.changedAt))
	c.changeLimit(c.previousLimit, now)
	c.previousLimit = 0
}
