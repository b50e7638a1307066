package ecosystem

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/pool/pool"
	"github.com/pool/pool/integration/internal/servers"
)

const queriesPerRequest = 5

func TestSessionKeySavesRoundTrips(t *testing.T) {
	server := servers.NewPostgres(t)
	for _, load := range []struct {
		tenants, callers int
		maxRoundTrips    float64
	}{{4, 1, 5.5}, {4, 4, 5.5}, {1000, 4, 6.5}} {
		measure := func(t *testing.T, w wrapper, driver, params, pathName string) {
			t.Parallel() // Nearly all of the time is spent waiting for the link.
			link := servers.NewLink(t, server.Addr(), time.Millisecond)
			db, _ := w.openPool(t, driver, server.DSNVia(link.Addr())+params,
				pool.WithSessionKey(getTenant), pool.WithBorrowHook(bindTenant))
			r := findQueryPath(t, buildQueryPaths(t, db, "select current_setting($1)", "app.tenant"), pathName)

			const warmUp, requests = 20, 40
			serveTenants(t, r, load.tenants, load.callers, warmUp)
			before := link.RoundTrips()
			serveTenants(t, r, load.tenants, load.callers, requests)
			perRequest := float64(link.RoundTrips()-before) / float64(load.callers*requests)
			t.Logf("%.2f round trips for each request", perRequest)
			assert.LessOrEqual(t, perRequest, load.maxRoundTrips)
			assert.GreaterOrEqual(t, perRequest, float64(queriesPerRequest))
		}
		t.Run(fmt.Sprintf("%d tenants, %d concurrent", load.tenants, load.callers), func(t *testing.T) {
			forEachWrapper(t, func(t *testing.T, w wrapper) { measure(t, w, "pgx", "", "DB") })
			t.Run("prepared", func(t *testing.T) { measure(t, noWrapper, "pgx", "", "Stmt") })
			// Without this parameter, lib/pq takes two round trips for any statement with arguments.
			t.Run("lib/pq", func(t *testing.T) { measure(t, noWrapper, "postgres", "&binary_parameters=yes", "DB") })
		})
	}
}

// serveTenants runs requests for random tenants on each of callers goroutines.
func serveTenants(t *testing.T, r queryPath, tenants, callers, requests int) {
	var running errgroup.Group
	for caller := range callers {
		running.Go(func() error {
			random := rand.New(rand.NewPCG(uint64(caller), uint64(requests)))
			for range requests {
				tenant := strconv.Itoa(random.IntN(tenants))
				for range queriesPerRequest {
					bound, err := r.read(withTenant(t.Context(), tenant))
					if err != nil {
						return err
					}
					assert.Equal(t, tenant, bound)
				}
			}
			return nil
		})
	}
	require.NoError(t, running.Wait())
}
