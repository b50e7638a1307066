package poolhttp

import (
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/testutil/fakedriver"
)

func assertProbeResponse(t *testing.T, handler http.Handler, expectedStatus int, expectedBody string) {
	t.Helper()
	response := serveRequest(handler, http.MethodGet, "/", "")
	assert.Equal(t, expectedStatus, response.Code)
	assert.Equal(t, expectedBody, response.Body.String())
	assert.Equal(t, "no-store", response.Header().Get("Cache-Control"))
}

func TestReadinessHandlerNamesFailingPoolWithoutErrorTextAndRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		healthy, failing := newFixture(t, pool.WithName("users")), newFixture(t, pool.WithName("orders"))
		handler := NewReadinessHandler(healthy.Connector, failing.Connector)

		failing.Server.FailCalls(fakedriver.Connect, errDial)
		assertProbeResponse(t, handler, http.StatusServiceUnavailable,
			"orders: not ready: cannot connect to the database\n")

		failing.Server.SetFault(fakedriver.Connect, nil)
		assertProbeResponse(t, handler, http.StatusOK, "ready\n")
	})
}

func TestReadinessHandlerWithAllConnsLeakedFailsWithoutSQL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, pool.WithMaxSize(1))
		f.LeakRows(t, "select salary from employee")
		synctest.Sleep(defaultLeakThreshold)
		assertProbeResponse(t, NewReadinessHandler(f.Connector), http.StatusServiceUnavailable,
			"pool 1: not ready: the health check failed\n")
	})
}

func TestReadinessHandlerChecksUnresponsivePoolsWithinOneTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, second := newFixture(t), newFixture(t)
		first.BlockCalls(t, fakedriver.Connect)
		second.BlockCalls(t, fakedriver.Connect)
		handler := NewReadinessHandler(first.Connector, second.Connector)
		assert.Equal(t, healthCheckTimeout, measureDuration(func() {
			assertProbeResponse(t, handler, http.StatusServiceUnavailable,
				"pool 1: not ready: the health check failed\npool 2: not ready: the health check failed\n")
		}))
	})
}

func TestReadinessHandlerFailsForNilClosedOrInvalidConnector(t *testing.T) {
	closed := newFixture(t).Connector
	require.NoError(t, closed.Close())
	handler := NewReadinessHandler(nil, closed, newFixture(t, pool.WithMaxSize(-1)).Connector)
	assertProbeResponse(t, handler, http.StatusServiceUnavailable,
		"pool 1: not ready: the connector is nil\n"+
			"pool 2: not ready: the pool is closed\n"+
			"pool 3: not ready: the health check failed\n")
}

func TestReadinessHandlerWithoutConnectorsSucceeds(t *testing.T) {
	assertProbeResponse(t, NewReadinessHandler(), http.StatusOK, "ready\n")
}
