package ecosystem

import (
	"context"
	"database/sql"
	"testing"
	"testing/fstest"

	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/lock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/pool/pool"
	"github.com/pool/pool/integration/internal/servers"
)

const countAdvisoryLocks = `select count(*) from pg_locks
	where locktype = 'advisory' and database = (select oid from pg_database where datname = current_database())`

// newGoose returns a provider whose third migration is step, outside any transaction.
func newGoose(t *testing.T, db *sql.DB, step func(context.Context, *sql.DB) error) *goose.Provider {
	files := fstest.MapFS{
		"1_table.sql": {
			Data: []byte("-- +goose Up\ncreate table note (id integer);\n-- +goose Down\ndrop table note;"),
		},
		"2_index.sql": {
			Data: []byte("-- +goose NO TRANSACTION\n-- +goose Up\ncreate index concurrently on note (id);"),
		},
	}
	locker, err := lock.NewPostgresSessionLocker(lock.WithLockTimeout(1, 20))
	require.NoError(t, err)
	provider, err := goose.NewProvider(
		goose.DialectPostgres, db, files,
		goose.WithSessionLocker(
			locker,
		),
		goose.WithGoMigrations(goose.NewGoMigration(3, &goose.GoFunc{RunDB: step}, nil)),
	)
	require.NoError(t, err)
	return provider
}

func addNote(ctx context.Context, db *sql.DB) error {
	_, err := db.ExecContext(ctx, "insert into note values (1)")
	return err
}

func TestGooseMigratesUnderSessionLock(t *testing.T) {
	d := database{"pgx", servers.NewPostgres(t).NewDatabase}

	t.Run("the session lock serializes concurrent migrators", func(t *testing.T) {
		db, connector := d.openPool(t, pool.WithMaxSize(4))
		step := func(ctx context.Context, db *sql.DB) error {
			var held int
			assert.NoError(t, db.QueryRowContext(ctx, countAdvisoryLocks).Scan(&held))
			assert.Equal(t, 1, held)
			return addNote(ctx, db)
		}
		_, err := newGoose(t, db, step).UpTo(t.Context(), 1)
		require.NoError(t, err)
		var migrators errgroup.Group
		for range 2 {
			provider := newGoose(t, db, step)
			migrators.Go(func() error {
				_, err := provider.Up(t.Context())
				return err
			})
		}
		require.NoError(t, migrators.Wait())
		assert.Equal(t, 1, queryInt(t, db, "select count(*) from note"))
		assert.Zero(t, queryInt(t, db, countAdvisoryLocks))

		reverted, err := newGoose(t, db, step).DownTo(t.Context(), 0)
		require.NoError(t, err)
		assert.Len(t, reverted, 3)
		assert.Zero(t, connector.Stats().Closes)
	})

	t.Run("a cancelled migration leaves no lock", func(t *testing.T) {
		db, _ := d.openPool(t)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		_, err := newGoose(t, db, func(ctx context.Context, db *sql.DB) error {
			cancel()
			return addNote(ctx, db)
		}).Up(ctx)
		require.ErrorIs(t, err, context.Canceled)
		assert.Zero(t, queryInt(t, db, countAdvisoryLocks))
	})

	t.Run("a Go migration needs a second connection", func(t *testing.T) {
		db, connector := d.openPool(t, pool.WithMaxSize(1), pool.WithMaxWait(0))
		provider := newGoose(t, db, addNote)
		_, err := provider.Up(t.Context())
		require.ErrorIs(t, err, pool.ErrLimitReached)

		require.NoError(t, connector.SetMaxSize(2))
		_, err = provider.Up(t.Context())
		require.NoError(t, err)

		require.NoError(t, provider.Close())
		assert.ErrorIs(t, connector.WaitReady(t.Context()), pool.ErrClosed)
	})
}
