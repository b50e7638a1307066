package scenario_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

// The caller returns nothing, so only the successful dials show that the server is not stalled.
func TestChecksOfUnresponsiveConnsRunConcurrentlyOnceDialsSucceed(t *testing.T) {
	const size = 10
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(size, withDriver("postgres"), pool.WithMaxSize(2*size))
		f.server.SetFault(fake.Ping, forFirstConns(size, f.blockUntilReleased))
		f.advanceTime(2 * time.Second)
		assert.Less(f, measureDuration(func() { closeConns(f.borrowConns(2 * size)) }), 16*time.Second)
	})
}
