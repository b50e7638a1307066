package poolcluster_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/testutil/fakecluster"
)

// BenchmarkBorrow measures the cost of routing, with no statement to hide it.
func BenchmarkBorrow(b *testing.B) {
	f := newFixture(b, fakecluster.Postgres)
	f.open()
	defer f.db.Close()
	single := sql.OpenDB(pool.NewConnector(f.hosts[0], pool.WithDriverName("postgres")))
	defer single.Close()
	run := func(ctx context.Context, name string, db *sql.DB) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				conn, err := db.Conn(ctx)
				require.NoError(b, err)
				conn.Close()
			}
		})
	}
	run(unmarked, "one pool", single)
	run(unmarked, "primary", f.db)
	run(readOnly, "replica", f.db)
}
