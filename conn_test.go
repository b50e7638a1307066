package pool_test

import (
	"database/sql"
	"database/sql/driver"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/testutil/fakedriver"
	"github.com/pool/pool/internal/testutil/nopdriver"
)

func TestCloseReturnsTheConnectionOnce(t *testing.T) {
	server := fakedriver.New(fakedriver.Full)
	c := pool.NewConnector(server, pool.WithMaxSize(1))
	defer c.Close()
	first, err := c.Connect(t.Context())
	require.NoError(t, err)
	require.NoError(t, first.Close())
	assert.Equal(t, 1, c.Stats().Idle)

	next, err := c.Connect(t.Context())
	require.NoError(t, err)
	defer next.Close()
	require.NoError(t, first.Close())
	assert.Equal(t, 1, c.Stats().Active)
	assert.Equal(t, []int{1, 0}, []int{server.CountCalls(fakedriver.Connect), server.CountCalls(fakedriver.Close)})
}

func TestUnwrapReturnsDriverConnOnlyWhileBorrowed(t *testing.T) {
	c := pool.NewConnector(fakedriver.New(fakedriver.Full))
	defer c.Close()
	conn, err := c.Connect(t.Context())
	require.NoError(t, err)
	wrapper := conn.(interface{ Unwrap() driver.Conn })
	assert.Implements(t, (*fakedriver.Conn)(nil), wrapper.Unwrap())
	require.NoError(t, conn.Close())
	assert.Nil(t, wrapper.Unwrap())
}

// buildNoOpCalls returns the cheapest possible calls on a sql.DB over c.
func buildNoOpCalls(t testing.TB, c driver.Connector) map[string]func() {
	db := sql.OpenDB(c)
	t.Cleanup(func() { _ = db.Close() })
	db.SetMaxIdleConns(0)
	stmt, err := db.Prepare("select n from t where id = ?")
	require.NoError(t, err)
	var n int
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	return map[string]func(){
		"exec":     func() { _, err := db.Exec("update t set n = 1 where id = ?", 1); check(err) },
		"query":    func() { check(db.QueryRow("select n from t where id = ?", 1).Scan(&n)) },
		"prepared": func() { check(stmt.QueryRow(1).Scan(&n)) },
	}
}

// The floor is a sql.DB that keeps no connection, whose cost any pool beneath sql.DB has.
func TestBorrowAllocatesOnlyItsWrappers(t *testing.T) {
	floor := buildNoOpCalls(t, nopdriver.Connector{})
	pooled := buildNoOpCalls(t, pool.NewConnector(nopdriver.Connector{}))
	for name, wrappers := range map[string]float64{"exec": 1, "query": 2, "prepared": 3} {
		limit := testing.AllocsPerRun(1000, floor[name]) + wrappers
		assert.LessOrEqual(t, testing.AllocsPerRun(1000, pooled[name]), limit, name)
	}
}

func BenchmarkBorrow(b *testing.B) {
	for name, c := range map[string]driver.Connector{
		"floor": nopdriver.Connector{}, "pool": pool.NewConnector(nopdriver.Connector{}),
	} {
		for kind, call := range buildNoOpCalls(b, c) {
			b.Run(kind+"/"+name, func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					call()
				}
			})
		}
	}
}
