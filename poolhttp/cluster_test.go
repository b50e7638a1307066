package poolhttp

import (
	"encoding/json"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/testutil/adaptertest"
	"github.com/pool/pool/internal/testutil/fakecluster"
	"github.com/pool/pool/poolcluster"
)

type decodedCluster struct {
	Name, Reason string
	Status       status
	Members      []memberReport
}

func getClusters(t *testing.T, handler http.Handler) []decodedCluster {
	var report struct{ Clusters []decodedCluster }
	require.NoError(t, json.Unmarshal(serveRequest(handler, http.MethodGet, "/?format=json", "").Body.Bytes(), &report))
	return report.Clusters
}

func TestClusterHandlersAgreeThroughLagOutageAndPromotion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := adaptertest.NewClusterFixture(t, "a", "b", "c")
		page, probe := NewClusterDebugHandler(f.Connector), NewClusterReadinessHandler(f.Connector)
		assertState := func(expectedStatus status, expectedReason, expectedBody string) []memberReport {
			t.Helper()
			report := getClusters(t, page)[0]
			assert.Equal(t, expectedStatus, report.Status)
			assert.Equal(t, expectedReason, report.Reason)
			assert.Equal(t, expectedBody, serveRequest(probe, http.MethodGet, "/", "").Body.String())
			return report.Members
		}
		synctest.Sleep(2 * time.Second)
		members := assertState(statusHealthy, "There is a primary, and every member serves calls.", "ready\n")
		assert.Equal(t, memberReport{Name: "a", Role: "primary"}, members[0])

		f.PauseReplayFor(t, 2, 20*time.Second)
		members = assertState(statusDegraded, "Member c serves no calls.", "ready\n")
		assert.Equal(t, "replica", members[2].Role)
		assert.InDelta(t, 20, members[2].Lag.Seconds(), 1)
		assert.Contains(t, members[2].Error, "exceeds the max lag")
		assert.Equal(t, statusDegraded, getPools(t, page)[2].Status)

		f.Hosts[2].SetPaused(false)
		f.Hosts[0].Update(func(s *fakecluster.Settings) { s.DialErr = errDial })
		f.Hosts[0].Crash()
		synctest.Sleep(3 * time.Second)
		members = assertState(statusUnhealthy, "There is no primary, so writes fail.",
			"cluster 1: not ready: there is no primary\n")
		assert.Equal(t, "unavailable", members[0].Role)
		assert.NotEmpty(t, members[0].Error)
		assert.NotContains(t, members[0].Error, "tiger")

		f.Hosts[1].Promote()
		synctest.Sleep(3 * time.Second)
		members = assertState(statusDegraded, "Member a serves no calls.", "ready\n")
		assert.Equal(t, "primary", members[1].Role)

		require.NoError(t, f.Connector.Close())
		assertState(statusUnhealthy, "The cluster is closed.", "cluster 1: not ready: the cluster is closed\n")
	})
}

func TestClusterIsUnhealthyOnlyForUnhealthyPoolOfPrimary(t *testing.T) {
	for _, c := range []struct {
		memberIndex    int
		expectedStatus status
		expectedReason string
		expectedCode   int
	}{
		{0, statusUnhealthy, "The pool of primary a is unhealthy.", http.StatusServiceUnavailable},
		{1, statusDegraded, "The pool of replica b is unhealthy.", http.StatusOK},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := adaptertest.NewClusterFixture(t, "a", "b")
			member := f.Connector.Members()[c.memberIndex].Pool
			require.NoError(t, member.SetMaxSize(1))
			leaked, err := member.Connect(t.Context())
			require.NoError(t, err)
			defer leaked.Close()
			synctest.Sleep(time.Minute)

			report := getClusters(t, NewClusterDebugHandler(f.Connector))[0]
			assert.Equal(t, c.expectedStatus, report.Status)
			assert.Equal(t, c.expectedReason, report.Reason)
			response := serveRequest(NewClusterReadinessHandler(f.Connector), http.MethodGet, "/", "")
			assert.Equal(t, c.expectedCode, response.Code)
		})
	}
}

func TestClusterHandlersReportUnusableClustersAndAssignUniqueNames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		clusters := []*poolcluster.Connector{
			nil,
			poolcluster.NewConnector(nil),
			poolcluster.NewConnector([]*pool.Connector{nil}),
			adaptertest.NewClusterFixture(t, "").Connector,
		}
		reports := getClusters(t, NewClusterDebugHandler(clusters...))
		for i, reason := range []string{"the connector is nil", "at least one member", "the pool is nil"} {
			assert.Equal(t, statusUnhealthy, reports[i].Status)
			assert.Contains(t, reports[i].Reason, reason)
		}
		assert.Equal(t, statusHealthy, reports[3].Status)
		assert.Equal(t, "members[0] (2)", reports[3].Members[0].Name)
		assertProbeResponse(t, NewClusterReadinessHandler(clusters...), http.StatusServiceUnavailable,
			"cluster 1: not ready: the connector is nil\n"+
				"cluster 2: not ready: the health check failed\n"+
				"cluster 3: not ready: the health check failed\n")
	})
}
