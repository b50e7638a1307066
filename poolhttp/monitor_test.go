package poolhttp

import (
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pool/pool/internal/testutil/adaptertest"
	"github.com/pool/pool/internal/testutil/fakedriver"
)

func TestDebugHandlerWithoutPollsMakesNoDriverCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		serveRequest(NewDebugHandler(f.Connector), http.MethodGet, "/", "text/html")
		synctest.Sleep(time.Hour)
		assert.Zero(t, f.Server.CountCalls(fakedriver.Connect))
	})
}

func TestPollsFromManyClientsCostNoMoreThanOneReadinessProbe(t *testing.T) {
	dialErrors := map[string]error{"healthy": nil, "down": errDial, "login refused": adaptertest.ErrLoginRefused}
	for name, dialErr := range dialErrors {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				polled, probed := newFixture(t), newFixture(t)
				polled.Server.FailCalls(fakedriver.Connect, dialErr)
				probed.Server.FailCalls(fakedriver.Connect, dialErr)
				var clients sync.WaitGroup
				startClient := func(handler http.Handler, interval time.Duration) {
					clients.Go(func() {
						ticker := time.NewTicker(interval)
						for end := time.Now().Add(2 * time.Minute); time.Now().Before(end); <-ticker.C {
							serveRequest(handler, http.MethodGet, "/", "application/json")
						}
					})
				}
				startClient(NewReadinessHandler(probed.Connector), failedCheckInterval)
				debugHandler := NewDebugHandler(polled.Connector)
				for range 5 {
					startClient(debugHandler, time.Second)
				}
				clients.Wait()

				countRoundTrips := func(f fixture) int {
					return f.Server.CountCalls(fakedriver.Connect) + f.Server.CountCalls(fakedriver.Ping)
				}
				assert.Positive(t, countRoundTrips(polled))
				assert.LessOrEqual(t, countRoundTrips(polled), countRoundTrips(probed))
			})
		})
	}
}

func TestPollsStayFastWhileServerIsUnresponsive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		handler := NewDebugHandler(f.Connector)
		result := getDiagnosis(t, handler)
		assert.Equal(t, statusHealthy, result.Status)

		f.BlockCalls(t, fakedriver.Connect, fakedriver.Ping)
		for range 15 {
			synctest.Sleep(time.Second)
			assert.LessOrEqual(t, measureDuration(func() { result = getDiagnosis(t, handler) }), maxCheckWait)
		}
		assert.Equal(t, statusUnhealthy, result.Status)
	})
}

func TestFirstPollAfterIdlePeriodWaitsForNewResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		handler := NewDebugHandler(f.Connector)
		assert.Equal(t, statusHealthy, getDiagnosis(t, handler).Status)

		f.BlockCalls(t, fakedriver.Connect, fakedriver.Ping)
		synctest.Sleep(time.Minute)
		assert.Equal(t, statusUnhealthy, getDiagnosis(t, handler).Status)
	})
}

func TestPollReportsRecoveryAsSoonAsQuerySucceeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		handler := NewDebugHandler(f.Connector)
		f.Server.FailCalls(fakedriver.Connect, errDial)
		assert.Equal(t, statusUnhealthy, getDiagnosis(t, handler).Status)

		f.Server.SetFault(fakedriver.Connect, nil)
		synctest.Sleep(time.Second)
		f.LeakRows(t, "select 1")
		assert.Equal(t, statusHealthy, getDiagnosis(t, handler).Status)
	})
}
