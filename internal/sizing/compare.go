package sizing

import "math"

const (
	// maxElasticity is the elasticity up to which the higher limit is better.
	maxElasticity = 0.7
	// maxCongestedElasticity replaces it when latency is above the baseline. Each of four
	// pools on one overloaded server measures 0.4, and together they lose by growing.
	maxCongestedElasticity = 0.25
	// undecidableStdError is the noise above which an inconclusive probe keeps the higher limit.
	// Without that, slow and variable queries could leave the limit at its minimum.
	undecidableStdError = 0.12
)

// baseline is the latency of the server without congestion. The zero value is unknown.
type baseline struct {
	logLatency float64
	limit      int // the lowest limit at which latency has been measured
}

func (b *baseline) record(w *window, limit int) {
	logLatency := w.getLogLatency() + w.getStdError()
	if b.limit == 0 {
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

// comparison is the result of a probe.
type comparison struct {
	isHigherBetter, isSignificant bool
	isUndecidable                 bool // the samples are too noisy, so the higher limit wins, as database/sql has none
	stdError                      float64
	// logBaseline is above the controller's baseline if the higher limit is better despite a
	// higher latency, which therefore is not congestion.
	logBaseline float64
}

// measureLatencyChange returns ln(latency of high / latency of low), and its standard error. A higher limit may
// admit more of the slow requests without making any request slower. That is a change of the mix, and only the
// slow requests are then compared.
func measureLatencyChange(low, high *window) (change, stdError float64, isMixChange bool) {
	change, stdError = compareLatency(low, high)
	slowChange, slowError := compareSlowLatency(low, high)
	slowChange = math.Abs(slowChange)
	if slowChange+confidence*slowError < change || low.isMixed() && slowChange < change {
		return slowChange, slowError, true
	}
	return change, stdError, false
}

// compareLimits decides between the windows of a lower and a higher limit.
func (c *Controller) compareLimits(low, high *window, isSaturated bool) comparison {
	activeChange := high.getLogActiveCount() - low.getLogActiveCount()
	latencyChange, stdError, isMixChange := measureLatencyChange(low, high)
	significantChange := confidence * stdError
	headroom := c.baseline.getHeadroom(low, max(c.limit, c.previousLimit))
	isCongested := headroom < -2*stdError

	// The latency may use up the headroom, within the two bounds on the elasticity.
	allowedChange := max(headroom-significantChange, maxCongestedElasticity*activeChange)
	allowedChange = min(allowedChange, maxElasticity*activeChange)
	if !isSaturated { // No caller waits, so only a significant loss justifies a queue.
		allowedChange = maxElasticity*max(0, activeChange) + significantChange
	}
	margin := allowedChange - latencyChange

	result := comparison{stdError: stdError, logBaseline: c.baseline.logLatency}
	result.isSignificant = math.Abs(margin) >= significantChange
	isNoisyGain := stdError > undecidableStdError && !isCongested && latencyChange < maxElasticity*activeChange
	result.isUndecidable = !result.isSignificant && (isMixChange || isNoisyGain)
	if isCongested { // Noise from other pools' probes must not decide.
		margin -= stdError
	}
	result.isHigherBetter = margin > 0 || result.isUndecidable

	switch {
	case result.isHigherBetter && isMixChange:
		result.logBaseline = high.getLogLatency() - latencyChange
	case result.isHigherBetter && headroom < 0 && !result.isUndecidable:
		result.logBaseline = min(low.getLogLatency(), high.getLogLatency())
	}
	return result
}
