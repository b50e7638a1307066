package faults

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pool/pool/integration/internal/servers"
)

const (
	unresponsiveCount   = 10
	defaultCheckTimeout = 5 * time.Second
	// shortTimeout is below the check timeout, so a call can succeed only on a new connection.
	shortTimeout = 3 * time.Second
)

func TestUnresponsiveIdleConnsDelayOnlyFirstCallWithFreeSlots(t *testing.T) {
	t.Parallel()
	runConcurrentSubtests(t, allImplementations, func(t *testing.T, c implementation) {
		db := openWithUnresponsiveConns(t, c, 2*unresponsiveCount)
		time.Sleep(pastCheckAfter)
		results := runSequentially(t, 20, shortTimeout, db.selectOne)

		t.Log(results)
		if db.pool != nil {
			assertOnlyFirstCallWaited(t, results)
			db.warmConns(t, 2*unresponsiveCount) // The unresponsive connections release their slots.
		}
	})
}

func TestUnresponsiveIdleConnsDelayOneCheckTimeoutAtFullPool(t *testing.T) {
	t.Parallel()
	runConcurrentSubtests(t, allDrivers, func(t *testing.T, d sqlDriver) {
		db := openWithUnresponsiveConns(t, newPoolImplementation(d), unresponsiveCount)
		time.Sleep(pastCheckAfter)
		results := runSequentially(t, 20, 2*defaultCheckTimeout-time.Second, db.selectOne)

		t.Log(results)
		assertOnlyFirstCallWaited(t, results)
		db.warmConns(t, unresponsiveCount)
	})
}

// lib/pq is excluded: its query would never return, with or without the pool.
func TestConnsUnresponsiveJustAfterUseFailAtMostOneCall(t *testing.T) {
	t.Parallel()
	runConcurrentSubtests(t, []sqlDriver{pgxDriver, mysqlDriver}, func(t *testing.T, d sqlDriver) {
		db := openWithUnresponsiveConns(t, newPoolImplementation(d), 2*unresponsiveCount)
		results := runSequentially(t, 20, shortTimeout, db.selectOne)

		t.Log(results)
		assert.Empty(t, results[1:].listErrors())
		if err := results[0].err; err != nil {
			assert.ErrorIs(t, err, context.DeadlineExceeded)
		}
	})
}

func openWithUnresponsiveConns(t *testing.T, c implementation, maxSize int) client {
	server := c.getSharedServer(t)
	proxy := servers.NewProxy(t, server.Addr())
	db := c.open(t, server.DSNVia(proxy.Addr()), maxSize)
	t.Cleanup(proxy.Close) // This runs first, because pgxpool's Close waits for the unresponsive connections.
	db.warmConns(t, unresponsiveCount)
	proxy.DropTraffic()
	return db
}

func assertOnlyFirstCallWaited(t *testing.T, results calls) {
	t.Helper()
	assert.Empty(t, results.listErrors())
	assert.Equal(t, results[:1], results.filter(func(c call) bool { return c.getDuration() >= time.Second }))
}
