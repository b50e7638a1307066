package ecosystem

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/integration/internal/servers"
)

type tenantKey struct{}

func withTenant(ctx context.Context, tenant string) context.Context {
	return context.WithValue(ctx, tenantKey{}, tenant)
}

func getTenant(ctx context.Context) string {
	tenant, _ := ctx.Value(tenantKey{}).(string)
	return tenant
}

func bindTenant(ctx context.Context, s pool.Session) error {
	return s.Exec(ctx, "select set_config('app.tenant', $1, false)", getTenant(ctx))
}

func useTenantSchema(ctx context.Context, s pool.Session) error {
	return s.Exec(ctx, "select set_config('search_path', quote_ident($1), false)", "tenant_"+getTenant(ctx))
}

func useTenantDatabase(ctx context.Context, s pool.Session) error {
	return s.Exec(ctx, "use `tenant_"+strings.ReplaceAll(getTenant(ctx), "`", "``")+"`")
}

// tenants includes the empty tenant, and names that need quoting.
var tenants = []string{"ann", "bob", "", "o'neil", "a, b", "x`y", `"q"`, "eve", "fay", "gus"}

func formatSecret(tenant string) string { return "secret of <" + tenant + ">" }

// tenancy is a database that isolates tenants. Each can read one row of the table secret.
type tenancy struct {
	driver, dsn string
	bind        pool.Hook
	setting     string // the PostgreSQL setting that bind changes
	bobsValue   string // the value of setting for the tenant bob
}

// getSecretsQuery returns a query for every row that the tenant can read. Its argument must be "".
func (tc tenancy) getSecretsQuery() string {
	if tc.driver == "mysql" {
		return "select body from secret where body <> ?"
	}
	return "select body from secret where body <> $1"
}

func (tc tenancy) withKeyOptions(opts ...pool.Option) []pool.Option {
	return append(opts, pool.WithSessionKey(getTenant), pool.WithBorrowHook(tc.bind))
}

func forEachTenancy(t *testing.T, test func(*testing.T, tenancy)) {
	postgres := servers.NewPostgres(t)
	for name, tc := range map[string]tenancy{
		"row-level security": newRowLevelSecurityTenancy(t, postgres),
		"schemas":            newSchemaTenancy(t, postgres),
	} {
		for _, tc.driver = range []string{"pgx", "postgres"} {
			t.Run(name+"/"+tc.driver, func(t *testing.T) { test(t, tc) })
		}
	}
	t.Run("databases/mysql", func(t *testing.T) { test(t, newDatabaseTenancy(t, servers.NewMariaDB(t))) })
}

func newRowLevelSecurityTenancy(t *testing.T, server *servers.Postgres) tenancy {
	tc := tenancy{
		driver:    "pgx",
		dsn:       server.DSNFor(server.NewLogin(t)),
		bind:      bindTenant,
		setting:   "app.tenant",
		bobsValue: "bob",
	}
	exec := tc.newExecFunc(t)
	exec("create table secret (owner text, body text)")
	for _, tenant := range tenants {
		exec("insert into secret values ($1, $2)", tenant, formatSecret(tenant))
	}
	exec("create policy own_rows on secret using (owner = current_setting('app.tenant', true))")
	exec("alter table secret enable row level security, force row level security")
	return tc
}

func newSchemaTenancy(t *testing.T, server *servers.Postgres) tenancy {
	tc := tenancy{
		driver:    "pgx",
		dsn:       server.DSNFor(server.NewLogin(t)),
		bind:      useTenantSchema,
		setting:   "search_path",
		bobsValue: "tenant_bob",
	}
	exec := tc.newExecFunc(t)
	for _, tenant := range tenants {
		schema := pgx.Identifier{"tenant_" + tenant}.Sanitize()
		exec(fmt.Sprintf("create schema %s create table secret (body text)", schema))
		exec(fmt.Sprintf("insert into %s.secret values ($1)", schema), formatSecret(tenant))
	}
	return tc
}

func newDatabaseTenancy(t *testing.T, server *servers.MariaDB) tenancy {
	tc := tenancy{driver: "mysql", dsn: server.DSN(), bind: useTenantDatabase}
	exec := tc.newExecFunc(t)
	for _, tenant := range tenants {
		name := "`tenant_" + strings.ReplaceAll(tenant, "`", "``") + "`"
		exec("create database " + name)
		exec("create table " + name + ".secret (body text)")
		exec("insert into "+name+".secret values (?)", formatSecret(tenant))
	}
	return tc
}

// newExecFunc returns a function that runs statements with no tenant bound.
func (tc tenancy) newExecFunc(t *testing.T) func(query string, args ...any) {
	db, _ := openPool(t, tc.driver, tc.dsn)
	return func(query string, args ...any) {
		t.Helper()
		_, err := db.Exec(query, args...)
		require.NoError(t, err)
	}
}
