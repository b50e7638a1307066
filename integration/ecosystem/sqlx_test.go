package ecosystem

import (
	"testing"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
)

func TestSqlxRunsOnOneConnection(t *testing.T) {
	type city struct {
		ID      int
		Name    string
		Founded *int
	}
	forEachServer(t, func(t *testing.T, d database) {
		// With max size 1 and no wait, a connection that is not returned fails the next call.
		plain, connector := d.openPool(t, pool.WithMaxSize(1), pool.WithMaxWait(0))
		db := sqlx.NewDb(plain, d.driver)
		db.MustExec("create table city (id integer primary key, name text, founded integer)")
		cities := []city{{1, "Oslo", new(1040)}, {2, "Jericho", nil}, {3, "Lima", new(1535)}}
		_, err := db.NamedExec("insert into city (id, name, founded) values (:id, :name, :founded)", cities)
		require.NoError(t, err)

		query, args, err := sqlx.In("select * from city where id in (?) order by id", []int{1, 2})
		require.NoError(t, err)
		var found []city
		require.NoError(t, db.Select(&found, db.Rebind(query), args...))
		assert.Equal(t, cities[:2], found)

		byID, err := db.PrepareNamed("select * from city where id = :id")
		require.NoError(t, err)
		defer byID.Close()
		tx := db.MustBegin()
		tx.MustExec(tx.Rebind("update city set name = ? where id = ?"), "Christiania", 1)
		var actual city
		require.NoError(t, tx.NamedStmt(byID).Get(&actual, cities[0]))
		assert.Equal(t, "Christiania", actual.Name)
		require.NoError(t, tx.Rollback())
		for _, expected := range cities {
			require.NoError(t, byID.Get(&actual, expected))
			assert.Equal(t, expected, actual)
		}
		assert.EqualValues(t, 1, connector.Stats().Dials)
	})
}
