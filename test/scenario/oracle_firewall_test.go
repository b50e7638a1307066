package scenario_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/testutil/oracletest"
)

// The default check timeout is 5 s, and go-ora's Ping ignores its context while the server is silent.
func TestOracleDefaultCheckTimeoutAppliesToAlteredSessionDroppedByFirewall(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for the check timeout in real time")
	}
	t.Parallel()
	f := openOraclePool(t, pool.WithCheckAfter(time.Nanosecond))
	require.NoError(t, getError(f.db.ExecContext(f.ctx, oracleAlterSession)))
	f.server.Inject(oracletest.Silence())

	actual, err := f.queryEcho(f.ctx, "word")
	require.NoError(t, err)
	assert.Equal(t, "word", actual)
	assert.Equal(t, 1, f.pool.Stats().Abandoned)
}
