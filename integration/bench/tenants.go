package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pool/pool"
)

const setTenant = "select set_config('app.tenant', $1, false)"

type tenantKey struct{}

func withTenant(ctx context.Context, tenant int) context.Context {
	return context.WithValue(ctx, tenantKey{}, strconv.Itoa(tenant))
}

func getTenant(ctx context.Context) string {
	tenant, _ := ctx.Value(tenantKey{}).(string)
	return tenant
}

func listTenantScenarios() []scenario {
	const prefix = "1 ms link: five queries for one of "
	return []scenario{
		newScenario(prefix+"4 tenants, 1 concurrent", millis, linkRounds, buildTenantCandidates(4, 1)),
		newScenario(prefix+"4 tenants, 4 concurrent", millis, linkRounds, buildTenantCandidates(4, 4)).
			withChartLabel("Request for a tenant, 1 ms link (time)"),
		newScenario(prefix+"1,000 tenants, 4 concurrent", millis, linkRounds, buildTenantCandidates(1000, 4)),
	}
}

// buildTenantCandidates sets each request's tenant in the implementation's usual way: the pool
// by session key, pgxpool in its hooks, and database/sql explicitly on a sql.Conn.
func buildTenantCandidates(count, callers int) []candidate {
	cfg := pgxConfig.withLink().withOptions(
		pool.WithSessionKey(getTenant),
		pool.WithBorrowHook(func(ctx context.Context, s pool.Session) error {
			return s.Exec(ctx, setTenant, getTenant(ctx))
		}),
	)
	cfg.configurePgxpool = bindOnAcquire
	return buildCandidates(allImplementations, func(f *fixture, implementation string) func() sample {
		db := f.open(implementation, cfg)
		request := repeatFiveTimes(newPointQueryCall(db, cfg.driver))
		if implementation == baselineName {
			request = bindTenantManually(db)
		}
		return measureSteadyState(db, callers, 60, 20, func(ctx context.Context) error {
			return request(withTenant(ctx, rand.IntN(count)))
		})
	})
}

// bindOnAcquire makes each query take three round trips. The caller waits for two, because
// pgxpool runs AfterRelease in the background.
func bindOnAcquire(cfg *pgxpool.Config) {
	cfg.PrepareConn = func(ctx context.Context, conn *pgx.Conn) (bool, error) {
		_, err := conn.Exec(ctx, setTenant, getTenant(ctx))
		return err == nil, err
	}
	cfg.AfterRelease = func(conn *pgx.Conn) bool {
		_, err := conn.Exec(context.Background(), setTenant, "")
		return err == nil
	}
}

func bindTenantManually(db *database) call {
	query := buildPointQuery(pgxConfig.driver)
	return func(ctx context.Context) error {
		conn, err := db.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		if _, err := conn.ExecContext(ctx, setTenant, getTenant(ctx)); err != nil {
			return err
		}
		queryErr := repeatFiveTimes(func(ctx context.Context) error {
			return scanName(conn.QueryRowContext(ctx, query, pickRandomID()))
		})(ctx)
		_, err = conn.ExecContext(ctx, setTenant, "")
		return errors.Join(queryErr, err)
	}
}
