package poolhttp

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pool/pool/internal/inspect"
	"github.com/pool/pool/internal/testutil/adaptertest"
)

var errDial = errors.New("dial postgres://scott:tiger@db.test/orders:\n connection refused")

type fixture = adaptertest.Fixture

var newFixture = adaptertest.NewFixture

func serveRequest(handler http.Handler, method, target, accept string) *httptest.ResponseRecorder {
	request, recorder := httptest.NewRequest(method, target, nil), httptest.NewRecorder()
	request.Header.Set("Accept", accept)
	handler.ServeHTTP(recorder, request)
	return recorder
}

// decodedPool is a poolReport as a client decodes it.
type decodedPool struct {
	Name, Reason, History string
	Status                status
	Stats                 struct{ Active, Waiting int }
	Recent                inspect.Faults
	HolderGroups          []holderGroup
	Options               []inspect.Option
}

func getPools(t *testing.T, handler http.Handler) []decodedPool {
	var report struct{ Pools []decodedPool }
	require.NoError(t, json.Unmarshal(serveRequest(handler, http.MethodGet, "/?format=json", "").Body.Bytes(), &report))
	return report.Pools
}

func getDiagnosis(t *testing.T, handler http.Handler) diagnosis {
	p := getPools(t, handler)[0]
	return diagnosis{p.Status, p.Reason, p.History}
}

func measureDuration(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}
