package affinity

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
)

// alternateKeys switches one connection between two keys. Each switch but the first restores an evicted key.
func alternateKeys(p *Policy, switchCount, idleCount int) (shouldGrow bool) {
	for i := range switchCount {
		shouldGrow = p.RecordSwitch(fmt.Sprint(i%2), fmt.Sprint((i+1)%2), true, idleCount, 100)
	}
	return shouldGrow
}

func TestCountProtectedRisesWithRepeatedKeysAndDecaysWithNewOnes(t *testing.T) {
	for name, c := range map[string]struct {
		alternationCount, newKeyCount int
		key                           string
		expected                      int
	}{
		"no history":            {0, 0, "other", 0},
		"evicted key":           {1, 0, "1", 1},
		"three repeats":         {4, 0, "other", 3},
		"decay":                 {4, 2 * switchesPerDecay, "other", 1},
		"at least maxProtected": {maxProtected + 1, 0, "other", math.MaxInt},
	} {
		t.Run(name, func(t *testing.T) {
			var p Policy
			alternateKeys(&p, c.alternationCount, 1)
			for i := range c.newKeyCount {
				p.RecordSwitch(fmt.Sprint("new ", i), "", false, 1, 100)
			}
			assert.Equal(t, c.expected, p.CountProtected(c.key))
		})
	}
}

func TestRecordSwitchRequestsGrowthOnlyAtShortfallToGrow(t *testing.T) {
	const idleCount = 2
	assert.False(t, alternateKeys(new(Policy), idleCount+shortfallToGrow, idleCount))
	assert.True(t, alternateKeys(new(Policy), idleCount+shortfallToGrow+1, idleCount))
}
