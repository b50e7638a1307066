package soak

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

const maxFaultInterval = 800 * time.Millisecond

// injectFaults injects the faults in repeated random permutations, so that a short run includes every type.
func (b *bank) injectFaults(running context.Context, t *testing.T, random *rand.Rand) {
	killOne := func() { assert.NoError(t, b.killSessions(1, forkRandom(random))) }
	killAll := func() { assert.NoError(t, b.killSessions(highestMaxSize, forkRandom(random))) }
	resize := func() {
		assert.NoError(t, b.sizeMonitor.setMaxSize(lowestMaxSize+random.IntN(highestMaxSize-lowestMaxSize+1)))
	}
	faults := []func(){
		killOne, killOne, killOne, killAll, resize, resize, resize, b.pool.Refresh, b.pool.Refresh,
		b.proxy.DropTraffic,
	}
	for {
		for _, index := range random.Perm(len(faults)) {
			select {
			case <-running.Done():
				return
			case <-time.After(randomDuration(maxFaultInterval, random)):
				faults[index]()
			}
		}
	}
}

func (b *bank) killSessions(maxCount int, random *rand.Rand) error {
	sessions, err := b.server.ListSessions(b.login.User)
	if err != nil {
		return err
	}
	random.Shuffle(len(sessions), func(i, j int) { sessions[i], sessions[j] = sessions[j], sessions[i] })
	return b.server.Kill(sessions[:min(maxCount, len(sessions))]...)
}
