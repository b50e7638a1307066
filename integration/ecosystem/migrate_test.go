package ecosystem

import (
	"crypto/rand"
	"database/sql"
	"errors"
	"testing"
	"testing/fstest"

	"github.com/golang-migrate/migrate/v4"
	migratedb "github.com/golang-migrate/migrate/v4/database"
	"github.com/golang-migrate/migrate/v4/database/mysql"
	"github.com/golang-migrate/migrate/v4/database/postgres"
	"github.com/golang-migrate/migrate/v4/source/iofs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/pool/pool"
)

func (d database) migrateWithInstance(db *sql.DB) (migratedb.Driver, error) {
	if d.driver == "mysql" {
		return mysql.WithInstance(db, &mysql.Config{})
	}
	return postgres.WithInstance(db, &postgres.Config{})
}

func (d database) migrateWithConnection(t *testing.T, db *sql.DB) (migratedb.Driver, error) {
	conn, err := db.Conn(t.Context())
	if err != nil {
		return nil, err
	}
	if d.driver == "mysql" {
		return mysql.WithConnection(t.Context(), conn, &mysql.Config{})
	}
	return postgres.WithConnection(t.Context(), conn, &postgres.Config{})
}

// migrateUp applies the migrations and closes the target.
func migrateUp(target migratedb.Driver, err error) error {
	if err != nil {
		return err
	}
	source, err := iofs.New(fstest.MapFS{
		"1_table.up.sql": {Data: []byte("create table note (id integer)")},
		"2_row.up.sql":   {Data: []byte("insert into note values (1)")},
	}, ".")
	if err != nil {
		return err
	}
	m, err := migrate.NewWithInstance("iofs", source, "pool", target)
	if err != nil {
		return err
	}
	if err = m.Up(); errors.Is(err, migrate.ErrNoChange) {
		err = nil
	}
	sourceErr, targetErr := m.Close()
	return errors.Join(err, sourceErr, targetErr)
}

// openSharedDB returns a sql.DB that a library may close.
func openSharedDB(name string, connector *pool.Connector) (*sql.DB, error) {
	pool.Register(name, connector)
	return sql.Open(name, "")
}

func TestGolangMigrateAppliesMigrations(t *testing.T) {
	forEachServer(t, func(t *testing.T, d database) {
		t.Run("the session lock serializes concurrent migrators", func(t *testing.T) {
			db, connector := d.openPool(t, pool.WithMaxSize(3))
			var migrators errgroup.Group
			for range 6 {
				migrators.Go(func() error { return migrateUp(d.migrateWithConnection(t, db)) })
			}
			require.NoError(t, migrators.Wait())
			assert.Equal(t, 1, queryInt(t, db, "select count(*) from note"))
			assert.Zero(t, connector.Stats().Closes)
		})

		t.Run("WithInstance closes the pool", func(t *testing.T) {
			db, connector := d.openPool(t)
			require.NoError(t, migrateUp(d.migrateWithInstance(db)))
			assert.ErrorIs(t, connector.WaitReady(t.Context()), pool.ErrClosed)
		})

		t.Run("unless the DB came through Register", func(t *testing.T) {
			db, connector := d.openPool(t, pool.WithMaxSize(1))
			shared, err := openSharedDB(rand.Text(), connector)
			require.NoError(t, err)
			require.NoError(t, migrateUp(d.migrateWithInstance(shared)))
			require.ErrorContains(t, shared.Ping(), "database is closed")
			assert.Equal(t, 1, queryInt(t, db, "select count(*) from note"))
			assert.EqualValues(t, 1, connector.Stats().Dials)
		})
	})
}
