package scenario_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

func TestStrayWritesToReplicaReplaceWholePoolOnlyOnce(t *testing.T) {
	const size, writeCount = 20, 10
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(size, withDriver("postgres"), pool.WithMaxSize(size))
		f.server.FailCalls(fake.Exec, errReadOnly)
		for range writeCount {
			require.ErrorIs(f, getError(f.db.Exec("update t set a = 1")), errReadOnly)
			closeConns(f.borrowConns(size))
			f.advanceTime(time.Second)
		}
		assert.Equal(f, 2*size+writeCount-1, f.server.CountCalls(fake.Connect),
			"the first write replaces every connection, and each later write one")
	})
}
