package faults

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSessionsKilledJustAfterUseFailAtMostOneCall(t *testing.T) {
	t.Parallel()
	// The cases run sequentially, so that the kills finish within the default WithCheckAfter of 1 s.
	for _, c := range allImplementations {
		t.Run(c.String(), func(t *testing.T) { testKilledSessions(t, c, 0, 1) })
	}
}

func TestSessionsKilledWhileIdleFailNoCall(t *testing.T) {
	t.Parallel()
	runConcurrentSubtests(t, allImplementations, func(t *testing.T, c implementation) {
		testKilledSessions(t, c, pastCheckAfter, 0)
	})
}

func testKilledSessions(t *testing.T, c implementation, idle time.Duration, allowedFailures int) {
	const size = 10
	server := c.getSharedServer(t)
	login := server.NewLogin(t)
	db := c.open(t, server.DSNFor(login), size)
	db.warmConns(t, size)
	sessions, err := server.ListSessions(login.User)
	require.NoError(t, err)
	require.Len(t, sessions, size)

	time.Sleep(idle)
	require.NoError(t, server.Kill(sessions...))
	server.WaitForNoSessions(t, login.User)
	results := runSequentially(t, 20, testTimeout, db.selectOne)

	t.Log(results)
	if db.pool != nil {
		assert.LessOrEqual(t, len(results.listErrors()), allowedFailures, results.listErrors())
		db.warmConns(t, size) // No slot is lost, and no dead connection is left.
	}
}
