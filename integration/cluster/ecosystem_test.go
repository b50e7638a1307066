package cluster

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"sync"
	"testing"

	"contrib.go.opencensus.io/integrations/ocsql"
	sqltrace "github.com/DataDog/dd-trace-go/contrib/database/sql/v2"
	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/pool/pool"
	"github.com/pool/pool/poolcluster"
)

// The tracing libraries send nothing, because no test starts a tracer or an exporter.
var wrappers = map[string]func(driver.Connector) *sql.DB{
	"no wrapper": sql.OpenDB,
	"Datadog":    func(c driver.Connector) *sql.DB { return sqltrace.OpenDB(c) },
	"ocsql": func(c driver.Connector) *sql.DB {
		return sql.OpenDB(ocsql.WrapConnector(c, ocsql.WithAllTraceOptions()))
	},
}

type tenantKey struct{}

func getTenant(ctx context.Context) string {
	tenant, _ := ctx.Value(tenantKey{}).(string)
	return tenant
}

var tenantOptions = []pool.Option{
	pool.WithSessionKey(getTenant),
	pool.WithBorrowHook(func(ctx context.Context, s pool.Session) error {
		return s.Exec(ctx, "SELECT set_config('app.tenant', $1, false)", getTenant(ctx))
	}),
}

func TestEachCallGetsItsMemberAndTenant(t *testing.T) {
	d := startPostgres(t, 2)
	for name, openDB := range wrappers {
		for _, maxOpenConns := range []int{0, 3} {
			t.Run(fmt.Sprintf("%s, SetMaxOpenConns(%d)", name, maxOpenConns), func(t *testing.T) {
				c := d.openServing(t, client{
					poolOptions: tenantOptions, options: []poolcluster.Option{poolcluster.WithMaxLag(-1)},
				})
				db := openDB(c.cluster)
				defer db.Close()
				db.SetMaxOpenConns(maxOpenConns)
				checkMixedCallers(t, db)
			})
		}
	}
}

// checkMixedCallers sends ad hoc queries, executions of one sql.Stmt, and transactions, with and without marks.
func checkMixedCallers(t *testing.T, db *sql.DB) {
	const query = "SELECT pg_is_in_recovery(), current_setting('app.tenant')"
	stmt, err := db.Prepare(query)
	require.NoError(t, err)
	defer stmt.Close()
	paths := []func(ctx context.Context, columns ...any) error{
		func(ctx context.Context, columns ...any) error {
			return db.QueryRowContext(ctx, query).Scan(columns...)
		},
		func(ctx context.Context, columns ...any) error { return stmt.QueryRowContext(ctx).Scan(columns...) },
		func(ctx context.Context, columns ...any) error {
			tx, err := db.BeginTx(ctx, nil)
			if err != nil {
				return err
			}
			defer func() { assert.NoError(t, tx.Commit()) }()
			return tx.StmtContext(ctx, stmt).QueryRowContext(ctx).Scan(columns...)
		},
	}
	var callers sync.WaitGroup
	for caller := range 6 {
		callers.Go(func() {
			tenant := fmt.Sprint("tenant", caller%3)
			for i := range 60 {
				isMarked := (i/2+caller)%2 == 0
				ctx := context.WithValue(unmarked, tenantKey{}, tenant)
				if isMarked {
					ctx = poolcluster.ReadOnly(ctx)
				}
				var isReplica bool
				var actualTenant string
				if !assert.NoError(t, paths[i%len(paths)](ctx, &isReplica, &actualTenant)) {
					return
				}
				assert.Equal(t, isMarked, isReplica)
				assert.Equal(t, tenant, actualTenant)
			}
		})
	}
	callers.Wait()
}

func TestORMsNeedNoPlugin(t *testing.T) {
	d := startPostgres(t, 1)
	c := d.openServing(t, client{})
	const query = "SELECT pg_is_in_recovery()"

	t.Run("GORM", func(t *testing.T) {
		type product struct{ ID, Price int }
		db, err := gorm.Open(postgres.New(postgres.Config{Conn: c.db}), &gorm.Config{PrepareStmt: true})
		require.NoError(t, err)
		require.NoError(t, db.AutoMigrate(new(product)))
		require.NoError(t, db.Create(&product{Price: 42}).Error)
		ctx := c.writeAndMark(t)
		c.waitForReadHosts(ctx, t, 1)
		var found product
		require.NoError(t, db.WithContext(ctx).First(&found).Error)
		assert.Equal(t, 42, found.Price)
		for _, callCtx := range []context.Context{ctx, unmarked, ctx} {
			var isReplica bool
			require.NoError(t, db.WithContext(callCtx).Raw(query).Scan(&isReplica).Error)
			assert.Equal(t, callCtx == ctx, isReplica)
		}
	})
	t.Run("sqlx", func(t *testing.T) {
		db := sqlx.NewDb(c.db, "pgx")
		for _, ctx := range []context.Context{readOnly, unmarked} {
			var isReplica bool
			require.NoError(t, db.GetContext(ctx, &isReplica, query))
			assert.Equal(t, ctx == readOnly, isReplica)
		}
	})
}

func TestPollsFollowPasswordRotation(t *testing.T) {
	d := startPostgres(t, 1)
	c := d.openServing(t, client{})
	c.waitForReadHosts(c.writeAndMark(t), t, 1)
	d.Login.Password = "second"
	require.NoError(t, d.Hosts[0].SetPassword(d.Login.User, d.Login.Password))
	c.waitForReadHosts(c.writeAndMark(t), t, 1)
	killSessions := func(index int) {
		sessions, err := d.Hosts[index].ListSessions(d.Login.User)
		require.NoError(t, err)
		require.NoError(t, d.Hosts[index].Kill(sessions...))
	}

	require.NoError(t, c.cluster.Members()[0].Pool.RotateDSN(unmarked, d.DSN(0)))
	killSessions(1)
	c.waitForErr(t, 1, "password authentication failed")
	assert.NotContains(t, c.cluster.Members()[1].Err.Error(), "first")
	assert.Equal(t, []int{0}, c.listReadHosts(readOnly, t))

	require.NoError(t, c.cluster.Members()[1].Pool.RotateDSN(unmarked, d.DSN(1)))
	c.waitForReadHosts(c.writeAndMark(t), t, 1)
}
