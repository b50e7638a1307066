package poolhttp

import (
	"database/sql"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/inspect"
	"github.com/pool/pool/internal/testutil/fakedriver"
)

var errDial = errors.New("dial postgres://scott:tiger@db.test/orders:\n connection refused")

type fixture struct {
	server    *fakedriver.Server
	connector *pool.Connector
	db        *sql.DB
}

func newFixture(t testing.TB, opts ...pool.Option) fixture {
	server := fakedriver.New(fakedriver.Full)
	connector := pool.NewConnector(server, append(opts, pool.WithLogger(slog.New(slog.DiscardHandler)))...)
	db := sql.OpenDB(connector)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	return fixture{server, connector, db}
}

// leakRows holds one connection until the test ends.
func (f fixture) leakRows(t testing.TB, query string, args ...any) {
	rows, err := f.db.Query(query, args...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, rows.Close()) })
}

// blockCalls blocks every call of the given kinds until the test ends.
func (f fixture) blockCalls(t *testing.T, ops ...fakedriver.Op) {
	for _, op := range ops {
		f.server.SetFault(op, func(fakedriver.Call) error {
			<-t.Context().Done()
			return nil
		})
	}
}

func serveRequest(handler http.Handler, method, target, accept string) *httptest.ResponseRecorder {
	request, recorder := httptest.NewRequest(method, target, nil), httptest.NewRecorder()
	request.Header.Set("Accept", accept)
	handler.ServeHTTP(recorder, request)
	return recorder
}

// decodedPool is a poolReport as a client decodes it.
type decodedPool struct {
	Name, Reason string
	Status       status
	Stats        struct{ Active, SizeLimit int }
	HolderGroups []holderGroup
	Options      []inspect.Option
}

func getPools(t *testing.T, handler http.Handler) []decodedPool {
	var report struct{ Pools []decodedPool }
	require.NoError(t, json.Unmarshal(serveRequest(handler, http.MethodGet, "/?format=json", "").Body.Bytes(), &report))
	return report.Pools
}

func getDiagnosis(t *testing.T, handler http.Handler) diagnosis {
	p := getPools(t, handler)[0]
	return diagnosis{p.Status, p.Reason}
}

func measureDuration(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}
