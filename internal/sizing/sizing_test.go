package sizing

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pool/pool/internal/clock"
)

const ms = time.Millisecond

// fixture is a controller with bounds of 10 and 100, in a pool where callers always wait.
type fixture struct {
	Controller
	now clock.Instant
}

func newFixture(limit int) *fixture {
	f := &fixture{}
	f.SetRange(10, 100, 0)
	f.SetLimit(limit, 0)
	f.Start(0)
	return f
}

// model returns the sample of a borrow that ends while activeCount are active.
type model func(activeCount int) Sample

// newModel returns a server whose latency is 10 ms up to knee, and then rises with the given elasticity.
func newModel(knee int, elasticity float64) model {
	return func(activeCount int) Sample {
		overload := max(1, float64(activeCount)/float64(knee))
		return Sample{UseTime: time.Duration(float64(10*ms) * math.Pow(overload, elasticity))}
	}
}

// runLoad returns the mean limit over duration.
func (f *fixture) runLoad(duration time.Duration, getSample model) (meanLimit float64) {
	for end := f.now.Add(duration); f.now < end; {
		limit := f.GetLimit()
		meanLimit += float64(limit) * UpdateInterval.Seconds() / duration.Seconds()
		for updateAt := f.now.Add(UpdateInterval); f.now < updateAt; {
			sample := getSample(limit)
			sample.ActiveCount = limit
			f.now = f.now.Add(sample.UseTime / time.Duration(limit))
			f.RecordReturn(sample, f.now)
		}
		f.Update(Input{IsSaturated: true, ActiveCount: limit}, f.now)
	}
	return meanLimit
}

// runWithoutReturns returns the result of the last update. The ActiveCount and BlockedCount
// of percents are percentages of the limit.
func (f *fixture) runWithoutReturns(duration time.Duration, percents Input) (isRunning bool) {
	for end := f.now.Add(duration); f.now < end; {
		f.now = f.now.Add(UpdateInterval)
		in := percents
		in.ActiveCount = percents.ActiveCount * f.GetLimit() / 100
		in.SlowCount = in.ActiveCount
		in.BlockedCount = percents.BlockedCount * f.GetLimit() / 100
		isRunning = f.Update(in, f.now)
	}
	return isRunning
}

func TestLimitConvergesOnKneeOfLatency(t *testing.T) {
	for name, tc := range map[string]struct {
		startLimit    int
		model         model
		expectedLimit float64
	}{
		"constant latency":                {10, newModel(1000, 1), 100},
		"contended from the min":          {10, newModel(8, 1), 10},
		"contended from the max":          {100, newModel(8, 1), 10},
		"knee from the min":               {10, newModel(30, 1.2), 30},
		"knee from the max":               {100, newModel(30, 1.2), 30},
		"diminishing gain at high limits": {10, newModel(50, 0.5), 100},
		"server shared with other pools":  {10, newModel(1, 0.4), 10},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(tc.startLimit)
			f.runLoad(10*time.Second, tc.model)
			assert.InEpsilon(t, tc.expectedLimit, f.runLoad(time.Minute, tc.model), 0.12)
		})
	}
}

func TestLoadChangeCancelsBackoff(t *testing.T) {
	f := newFixture(10)
	f.runLoad(time.Minute, newModel(8, 1))
	f.runLoad(3*time.Second, func(int) Sample { return Sample{UseTime: 50 * ms} })
	assert.Greater(t, f.GetLimit(), 80)
	f.runLoad(time.Minute, func(int) Sample { return Sample{UseTime: 50 * ms} })
	f.runLoad(4*time.Second, newModel(4, 1))
	assert.Less(t, f.GetLimit(), 15)
}

// At a limit of 100, the latency of all borrows is 10 ms before and after the change.
func TestContentionThatDelaysFewBorrowsCancelsBackoff(t *testing.T) {
	f, borrowCount := newFixture(10), 0
	f.runLoad(time.Minute, newModel(1000, 1))
	f.runLoad(4*time.Second, func(activeCount int) Sample {
		borrowCount++
		if borrowCount%4 == 0 {
			return Sample{UseTime: time.Duration(activeCount) * 700 * time.Microsecond}
		}
		return Sample{UseTime: time.Duration(activeCount) * 20 * time.Microsecond}
	})
	assert.Less(t, f.GetLimit(), 15)
}

func TestFailedBorrowsCountAsLatency(t *testing.T) {
	f, borrowCount := newFixture(10), 0
	meanLimit := f.runLoad(time.Minute, func(activeCount int) Sample {
		borrowCount++
		return Sample{UseTime: 10 * ms, HasFailed: borrowCount%activeCount >= 10}
	})
	assert.Less(t, meanLimit, 12.0)
}

// Short requests arrive at a constant rate, so each added connection goes to a slow request.
func TestChangeOfRequestMixIsNotCongestion(t *testing.T) {
	f, slowCredit := newFixture(10), 0
	f.runLoad(30*time.Second, func(activeCount int) Sample {
		if slowCredit += activeCount; slowCredit >= 150 {
			slowCredit -= 150
			return Sample{UseTime: 500 * ms}
		}
		return Sample{UseTime: 5 * ms}
	})
	assert.Greater(t, f.GetLimit(), 80)
}

func TestUpdateWithoutReturnsRaisesLimitByHolderState(t *testing.T) {
	for name, tc := range map[string]struct {
		startLimit    int
		in            Input
		duration      time.Duration
		expectedLimit int
	}{
		"brief pause":         {10, Input{IsSaturated: true, ActiveCount: 100}, 50 * ms, 10},
		"inside the driver":   {10, Input{IsSaturated: true, ActiveCount: 100}, time.Minute, 30},
		"waiting for dials":   {10, Input{IsSaturated: true, ActiveCount: 50}, time.Minute, 10},
		"inside, with checks": {10, Input{IsSaturated: true, ActiveCount: 100, CheckingCount: 3}, time.Minute, 27},
		"inside, high limit":  {60, Input{IsSaturated: true, ActiveCount: 100}, time.Minute, 60},
		"half outside":        {10, Input{IsSaturated: true, ActiveCount: 100, BlockedCount: 50}, time.Minute, 30},
		"most outside":        {10, Input{IsSaturated: true, ActiveCount: 100, BlockedCount: 80}, time.Second, 100},
		"outside, no waiters": {10, Input{ActiveCount: 100, BlockedCount: 100}, time.Minute, 10},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(tc.startLimit)
			isRunning := f.runWithoutReturns(tc.duration, tc.in)
			assert.Equal(t, tc.expectedLimit, f.GetLimit())
			assert.Equal(t, tc.in.IsSaturated, isRunning)
		})
	}
}

func TestStallRevertsDownwardProbe(t *testing.T) {
	f := newFixture(100)
	for f.GetLimit() == 100 {
		f.runLoad(UpdateInterval, newModel(1000, 1))
	}
	f.runWithoutReturns(minStallTimeout, Input{IsSaturated: true, ActiveCount: 100})
	assert.Equal(t, 100, f.GetLimit())
}

func TestStallDelaysUpwardProbesByItsDuration(t *testing.T) {
	f := newFixture(10)
	f.runWithoutReturns(5*time.Second, Input{IsSaturated: true, ActiveCount: 100})
	assert.LessOrEqual(t, f.runLoad(4*time.Second, newModel(1000, 1)), 30.0)
	f.runLoad(4*time.Second, newModel(1000, 1))
	assert.Greater(t, f.GetLimit(), 80)
}

func TestFailureDuringStallRestoresLimit(t *testing.T) {
	f, stalled := newFixture(15), Input{IsSaturated: true, ActiveCount: 100}
	f.runWithoutReturns(time.Second, stalled)
	assert.Equal(t, 30, f.GetLimit())
	f.RecordReturn(Sample{UseTime: time.Second, HasFailed: true}, f.now)
	f.runWithoutReturns(time.Second, stalled)
	assert.Equal(t, 15, f.GetLimit())
}

func TestStallExceedsBoundOnlyAfterQuickSuccess(t *testing.T) {
	for useTime, expectedLimit := range map[time.Duration]int{5 * ms: 60, time.Second: 30} {
		f, stalled := newFixture(10), Input{IsSaturated: true, ActiveCount: 100}
		f.runWithoutReturns(time.Second, stalled)
		f.RecordReturn(Sample{UseTime: useTime}, f.now)
		f.runWithoutReturns(time.Second, stalled)
		assert.Equal(t, expectedLimit, f.GetLimit(), "after a borrow of %v", useTime)
	}
}

func TestSetRangeClampsLimit(t *testing.T) {
	f := newFixture(60)
	for _, tc := range []struct{ minLimit, maxLimit, expectedLimit int }{
		{10, 200, 60}, {10, 40, 40}, {4, 4, 4}, {10, math.MaxInt, 10},
	} {
		f.SetRange(tc.minLimit, tc.maxLimit, 0)
		assert.Equal(t, tc.expectedLimit, f.GetLimit())
	}
}
