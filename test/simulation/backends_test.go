package simulation

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestOneFaultyBackendOfThreeFailsNoMoreRequestsThanBaseline(t *testing.T) {
	if testing.Short() {
		t.Skip("it runs many generated scenarios")
	}
	loads := []workload{
		steadyRequests,
		{ratePerSecond: 50, deadline: time.Second, queryCount: 1, duration: 100 * ms, isExponential: true},
	}
	// On an unknown driver, and on Oracle, the pool deliberately lets the first dial run alone.
	runForDrivers(t, []driverModel{pgx, pq, mysql}, func(t *testing.T, d driverModel) {
		for _, f := range faults {
			if f.sessions == unresponsive && d.blocksOnUnresponsiveServer() {
				continue
			}
			for _, start := range []time.Duration{0, 5 * time.Second} {
				s := newHealthyConfig(d)
				s.size, s.backendCount = 20, 3
				s.fault = fault{start, 20 * time.Second, f.sessions, f.logins}
				for _, load := range loads {
					pooled, baseline := runOnPoolAndBaseline(t, s, func(fx *fixture) int {
						return fx.runLoad(1, 25*time.Second, load)[0].countFailures()
					})
					description := fmt.Sprintf("%v; %v: %d fail, against %d", s.fault, load, pooled, baseline)
					assert.False(t, isSignificantlyBelow(float64(baseline), float64(pooled)), description)
				}
			}
		}
	})
}
