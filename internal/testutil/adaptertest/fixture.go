// Package adaptertest has the fixture and the workloads that the tests of poolprom, poolotel and
// poolhttp share.
package adaptertest

import (
	"database/sql"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/testutil/fakedriver"
)

// Fixture is a pool with its fake server and its sql.DB.
type Fixture struct {
	Server    *fakedriver.Server
	Connector *pool.Connector
	DB        *sql.DB
}

// NewFixture returns a pool that logs nothing, and is closed when the test ends.
func NewFixture(t testing.TB, opts ...pool.Option) Fixture {
	server := fakedriver.New(fakedriver.Full)
	connector := pool.NewConnector(server, append(opts, pool.WithLogger(slog.New(slog.DiscardHandler)))...)
	db := sql.OpenDB(connector)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	return Fixture{server, connector, db}
}

// LeakRows holds one connection until the test ends or the result is closed.
func (f Fixture) LeakRows(t testing.TB, query string, args ...any) *sql.Rows {
	rows, err := f.DB.Query(query, args...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, rows.Close()) })
	return rows
}

// BlockCalls blocks every driver call of the given kinds until the test ends.
func (f Fixture) BlockCalls(t testing.TB, ops ...fakedriver.Op) {
	for _, op := range ops {
		f.Server.SetFault(op, func(fakedriver.Call) error {
			<-t.Context().Done()
			return nil
		})
	}
}
