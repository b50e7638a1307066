package poolhttp

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/inspect"
	"github.com/pool/pool/internal/testutil/fakedriver"
)

func TestDebugHandlerSelectsContentTypeFromAcceptAndQuery(t *testing.T) {
	const html, json = "text/html; charset=utf-8", "application/json"
	for _, c := range []struct{ target, accept, expected string }{
		{"/", "", html},
		{"/any/path", "*/*", html},
		{"/", "text/html,application/json;q=0.9", html},
		{"/", "Application/JSON, text/plain, */*", json},
		{"/any/path/?format=json", "text/html", json},
	} {
		response := serveRequest(NewDebugHandler(), http.MethodGet, c.target, c.accept)
		assert.Equal(t, http.StatusOK, response.Code, c)
		assert.Equal(t, c.expected, response.Header().Get("Content-Type"), c)
		assert.Equal(t, "nosniff", response.Header().Get("X-Content-Type-Options"), c)
		assert.Contains(t, response.Header().Get("Content-Security-Policy"), "default-src 'none'", c)
		assert.NotContains(t, response.Header().Get("Content-Security-Policy"), "unsafe", c)
	}
}

func TestDebugHandlerRejectsMethodsOtherThanGetAndHead(t *testing.T) {
	response := serveRequest(NewDebugHandler(), http.MethodPost, "/", "")
	assert.Equal(t, http.StatusMethodNotAllowed, response.Code)
	assert.Equal(t, "GET, HEAD", response.Header().Get("Allow"))
}

func TestDebugHandlerWithoutConnectorsReportsEmptyList(t *testing.T) {
	response := serveRequest(NewDebugHandler(), http.MethodGet, "/?format=json", "")
	assert.Contains(t, response.Body.String(), `"Pools":[]`)
}

func TestDebugHandlerAssignsUniqueNamesAndReportsUnusableConnectors(t *testing.T) {
	closed := newFixture(t, pool.WithName("orders")).Connector
	require.NoError(t, closed.Close())
	pools := getPools(t, NewDebugHandler(newFixture(t, pool.WithName("orders")).Connector, closed, nil,
		newFixture(t, pool.WithMaxSize(-1)).Connector, pool.NewConnector(nil)))

	require.Len(t, pools, 5)
	for i, expected := range []struct {
		name, reason string
		status       status
	}{
		{"orders", "responding", statusHealthy},
		{"orders (2)", "closed", statusUnhealthy},
		{"pool 3", "The connector is nil", statusUnhealthy},
		{"pool 4", "WithMaxSize(-1)", statusUnhealthy},
		{"pool 5", "inner connector is nil", statusUnhealthy},
	} {
		assert.Equal(t, expected.name, pools[i].Name)
		assert.Equal(t, expected.status, pools[i].Status)
		assert.Contains(t, pools[i].Reason, expected.reason)
	}
}

func TestDebugHandlerGroupsHoldersByRedactedStatementLargestFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, pool.WithMaxSize(8), pool.WithLeakThreshold(1500*time.Millisecond))
		queries := []string{"select b from t", "select a from t where id = 1", "select a from t where id = 2"}
		for _, query := range queries {
			f.LeakRows(t, query)
			synctest.Sleep(time.Second)
		}
		f.LeakRows(t, "select a from t where id = 3")

		report := getPools(t, NewDebugHandler(f.Connector))[0]
		assert.Equal(t, 4, report.Stats.Active)
		assert.Contains(t, report.Options, inspect.Option{Name: "WithMaxSize", Value: "8"})
		require.Len(t, report.HolderGroups, 2)
		group := report.HolderGroups[0]
		assert.Equal(t, "select a from t where id = ?", group.Statement)
		assert.Equal(t, []holderReport{
			{
				ConnID: 2, Age: 2 * time.Second, IdleFor: 2 * time.Second, OpenRows: 1, StackIndex: new(0),
				PossibleLeak: true,
			},
			{ConnID: 3, Age: time.Second, IdleFor: time.Second, OpenRows: 1, StackIndex: new(0)},
			{ConnID: 4, OpenRows: 1, StackIndex: new(1)},
		}, group.Holders)
		require.Len(t, group.Stacks, 2)
		assert.Equal(t, 2, group.Stacks[0].HolderCount)
		assert.Contains(t, group.Stacks[0].Stack, "LeakRows")
	})
}

func TestDebugHandlerSeparatesStatementsWithSameColumnList(t *testing.T) {
	f := newFixture(t)
	prefix := "select " + strings.Repeat("long_column_name, ", 50) + "id from "
	f.LeakRows(t, prefix+"orders")
	f.LeakRows(t, prefix+"archived_orders")

	var statements []string
	for _, group := range getPools(t, NewDebugHandler(f.Connector))[0].HolderGroups {
		statements = append(statements, group.Statement)
	}
	assert.ElementsMatch(t, []string{prefix + "orders", prefix + "archived_orders"}, statements)
}

func TestDebugHandlerOmitsArgumentsLiteralsAndPasswords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leaking := newFixture(t, pool.WithCheckQuery("select 'tiger'"))
		leaking.LeakRows(t, "select * from card where pin = 987654321 and owner = ? and code = 'tiger'", "tiger")
		leaking.LeakRows(t, "alter user scott identified by tiger")
		failing := newFixture(t)
		failing.Server.FailCalls(fakedriver.Connect, errDial)
		connectors := []*pool.Connector{leaking.Connector, failing.Connector}
		failures := []func() error{func() error { return errors.New("tiger") }, func() error { panic("tiger") }}
		for _, fail := range failures {
			// With successCount 0 the pool is unhealthy, and with 1 it is degraded.
			for successCount := range 2 {
				var callCount atomic.Int64
				f := newFixture(t, pool.WithMinSize(2), pool.WithConnectHook(func(context.Context, pool.Session) error {
					if callCount.Add(1) <= int64(successCount) {
						return nil
					}
					return fail()
				}))
				connectors = append(connectors, f.Connector)
			}
		}
		require.Error(t, leaking.Connector.RotateConnector(t.Context(), failing.Server))
		synctest.Sleep(time.Second)

		body := serveRequest(NewDebugHandler(connectors...), http.MethodGet, "/", "application/json").Body.String()
		assert.Contains(t, body, "select * from card where pin = ? and owner = ? and code = ...")
		assert.Contains(t, body, "connection refused")
		assert.Contains(t, body, `"degraded"`)
		assert.NotContains(t, body, "tiger")
		assert.NotContains(t, body, "987654321")
	})
}

func BenchmarkDebugHandler(b *testing.B) {
	cases := []struct{ holderCount, statementCount int }{{1000, 1}, {1000, 1000}, {10_000, 1}, {10_000, 10_000}}
	for _, c := range cases {
		b.Run(fmt.Sprintf("holders=%d/statements=%d", c.holderCount, c.statementCount), func(b *testing.B) {
			f := newFixture(b, pool.WithMaxSize(c.holderCount), pool.WithLeakThreshold(time.Hour))
			for i := range c.holderCount {
				f.LeakRows(b, fmt.Sprintf("select id, name from table_%d where id = 7", i%c.statementCount))
			}
			handler, size := NewDebugHandler(f.Connector), 0
			for b.Loop() {
				size = serveRequest(handler, http.MethodGet, "/", "application/json").Body.Len()
			}
			b.ReportMetric(float64(size), "bytes/response")
		})
	}
}
