package ecosystem

import (
	"database/sql"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/pool/pool"
	"github.com/pool/pool/integration/internal/servers"
)

// forEachWrapperAndMaxIdle gives test a function that opens a pool under each combination.
func forEachWrapperAndMaxIdle(t *testing.T, test func(*testing.T, func(driver, dsn string, maxSize int) *sql.DB)) {
	forEachWrapper(t, func(t *testing.T, w wrapper) {
		for _, maxIdle := range []int{0, defaultMaxIdle, 100} {
			t.Run(fmt.Sprint("max idle ", maxIdle), func(t *testing.T) {
				test(t, func(driver, dsn string, maxSize int) *sql.DB {
					db, _ := w.openPool(t, driver, dsn, pool.WithMaxSize(maxSize))
					db.SetMaxIdleConns(maxIdle)
					return db
				})
			})
		}
	})
}

func TestLibrariesWorkUnderEveryWrapper(t *testing.T) {
	d := database{"pgx", servers.NewPostgres(t).NewDatabase}
	forEachWrapperAndMaxIdle(t, func(t *testing.T, open func(string, string, int) *sql.DB) {
		db := open(d.driver, d.newDSN(t), 3)

		provider := newGoose(t, db, addNote)
		_, err := provider.Up(t.Context())
		require.NoError(t, err)
		assert.Equal(t, 1, queryInt(t, db, "select count(*) from note"))
		_, err = provider.DownTo(t.Context(), 0)
		require.NoError(t, err)

		require.NoError(t, migrateUp(d.migrateWithConnection(t, db)))
		assert.Equal(t, 1, queryInt(t, db, "select count(*) from note"))
		assert.Zero(t, queryInt(t, db, countAdvisoryLocks))

		orm := d.openGORM(t, db, true)
		storeAuthors(t, orm)
		nestTransactions(t, orm)
		updateConcurrently(t, orm)
	})
}

func TestInMemorySQLiteKeepsItsDataUnderEveryWrapper(t *testing.T) {
	forEachWrapperAndMaxIdle(t, func(t *testing.T, open func(string, string, int) *sql.DB) {
		db := open("sqlite", ":memory:", 1)
		_, err := db.Exec("create table note as select 'kept' as body")
		require.NoError(t, err)
		for _, path := range buildQueryPaths(t, db, "select body from note") {
			assert.Equal(t, "kept", path.mustRead(t.Context(), t), path.name)
		}
		path := findQueryPath(t, buildQueryPaths(t, db, "select body from note"), "DB")
		assert.Equal(t, []string{"kept", "kept", "kept", "kept"}, runBurst(t, path, 4))
	})
}
