package scenario_test

import (
	"context"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/testutil/nopdriver"
)

func TestIdleConnAndWaiterEachUseUnder1KiB(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const n = 5000
		measureHeap := func() int {
			time.Sleep(time.Minute) // The runtime retains stopped timers until their expiry time.
			synctest.Wait()
			runtime.GC()
			var m runtime.MemStats
			runtime.ReadMemStats(&m)
			return int(m.HeapAlloc)
		}
		// The runtime never frees a goroutine descriptor, so allocate those before measuring.
		var wg sync.WaitGroup
		for range n + 100 {
			wg.Go(func() { time.Sleep(time.Second) })
		}
		wg.Wait()

		initialHeap, goroutineCount := measureHeap(), runtime.NumGoroutine()
		c := pool.NewConnector(nopdriver.Connector{}, pool.WithMaxSize(n), pool.WithInitialSize(n),
			pool.WithMaxLifetime(time.Hour), pool.WithMaxWait(-1))
		defer c.Close()
		require.NoError(t, c.WaitReady(t.Context()))
		bytesPerIdleConn := (measureHeap() - initialHeap) / n
		assert.Less(t, runtime.NumGoroutine(), goroutineCount+10)

		require.NoError(t, c.SetMaxSize(1))
		held, err := c.Connect(t.Context())
		require.NoError(t, err)
		defer held.Close()
		initialHeap = measureHeap()
		for range n {
			go func() { _, _ = c.Connect(context.Background()) }()
		}
		bytesPerWaiter := (measureHeap() - initialHeap) / n
		require.Equal(t, n, c.Stats().Waiting)

		t.Logf("%d bytes for each idle connection, %d for each waiter", bytesPerIdleConn, bytesPerWaiter)
		assert.Less(t, bytesPerIdleConn, 1024)
		assert.Less(t, bytesPerWaiter, 1024)
	})
}
