package main

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool/internal/testutil/fakedriver"
)

const probeInterval = 10 * time.Second

func getProbeStatusAfter(s *service, delay time.Duration) int {
	synctest.Sleep(delay)
	recorder := httptest.NewRecorder()
	s.newPublicHandler().ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, "/ready", nil))
	return recorder.Code
}

func TestProbeWithoutTrafficFailsDuringOutageAndRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, database := newFakeService(t)
		assert.Equal(t, http.StatusOK, getProbeStatusAfter(s, 10*time.Minute))

		database.FailCalls(fakedriver.Connect, errRefused)
		database.KillAllSessions()
		assert.Equal(t, http.StatusServiceUnavailable, getProbeStatusAfter(s, probeInterval))
		assert.Equal(t, http.StatusServiceUnavailable, getProbeStatusAfter(s, 10*time.Minute))

		database.SetFault(fakedriver.Connect, nil)
		assert.Equal(t, http.StatusOK, getProbeStatusAfter(s, probeInterval))
		assert.Zero(t, s.connector.Stats().Borrows)
	})
}

func TestProbeFailsWhileDatabaseIsUnresponsive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, database := newFakeService(t)
		released := make(chan struct{})
		blockUntilReleased := func(fakedriver.Call) error {
			<-released
			return nil
		}
		database.SetFault(fakedriver.Ping, blockUntilReleased)
		database.SetFault(fakedriver.Connect, blockUntilReleased)
		assert.Equal(t, http.StatusServiceUnavailable, getProbeStatusAfter(s, probeInterval))

		close(released)
		assert.Equal(t, http.StatusOK, getProbeStatusAfter(s, time.Second))
	})
}

func TestProbeSucceedsAtServerSessionLimit(t *testing.T) {
	t.Setenv("EMPLOYEES_MIN_SIZE", "2")
	t.Setenv("EMPLOYEES_KEEPALIVE", "1s")
	synctest.Test(t, func(t *testing.T) {
		s, database := newFakeService(t)
		database.FailCalls(fakedriver.Connect, errRefused)
		database.SetFault(fakedriver.Ping, func(call fakedriver.Call) error {
			if call.Conn == 1 {
				return errRefused
			}
			return nil
		})
		assert.Equal(t, http.StatusOK, getProbeStatusAfter(s, time.Minute))
		assert.ErrorIs(t, s.connector.Stats().DialError, errRefused)
	})
}

func TestProbeSucceedsWhileOnlyHeldConnIsUsed(t *testing.T) {
	t.Setenv("EMPLOYEES_MAX_SIZE", "1")
	synctest.Test(t, func(t *testing.T) {
		s, _ := newFakeService(t)
		conn, err := s.db.Conn(t.Context())
		require.NoError(t, err)
		defer conn.Close()
		for range 60 {
			_, err := conn.ExecContext(t.Context(), "select 1")
			require.NoError(t, err)
			require.Equal(t, http.StatusOK, getProbeStatusAfter(s, 500*time.Millisecond))
		}
	})
}
