package main

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/testutil/fakedriver"
)

func TestHeadcountJobAtBackgroundLimitWaitsWhileRequestsSucceed(t *testing.T) {
	t.Setenv("EMPLOYEES_MAX_SIZE", "2")
	t.Setenv("EMPLOYEES_MAX_WAIT", "1m")
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	logs, s := recordLog(t), newSampleService(t)
	s.reportInterval = pollInterval
	otherJob, err := s.db.Conn(pool.Background(t.Context()))
	require.NoError(t, err)
	server := startServer(t, s.serveRequests)

	require.Eventually(t, func() bool { return s.connector.Stats().BackgroundWaiting == 1 }, testTimeout, pollInterval)
	assert.Equal(t, http.StatusOK, server.getPath(t, "/employees").status)
	assert.Zero(t, logs.CountOccurrences("headcount"))

	require.NoError(t, otherJob.Close())
	waitForMatches(t, logs, "headcount employees=3", 2)
	require.NoError(t, server.stop())
	assert.Zero(t, logs.CountOccurrences("headcount failed"))
}

func TestHeadcountJobContinuesAfterQueryError(t *testing.T) {
	logs := recordLog(t)
	synctest.Test(t, func(t *testing.T) {
		s, database := newFakeService(t)
		database.FailCalls(fakedriver.Query, errRefused)
		ctx, cancel := context.WithTimeout(t.Context(), 3*s.reportInterval+time.Second)
		defer cancel()
		s.reportHeadcount(ctx)
	})
	assert.Equal(t, 3, logs.CountOccurrences("headcount failed"))
}
