package pool

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pool/pool/internal/testutil/nopdriver"
)

// These tests cover the pool's private state. test/scenario covers what a program observes.

func newEmptyPool(t require.TestingT, opts ...Option) *pool {
	cfg, err := newConfig(opts)
	require.NoError(t, err)
	return newPool(nopdriver.Connector{}, cfg)
}

func TestSetStateKeepsSlicesAndCountsConsistent(t *testing.T) {
	p, conns := newEmptyPool(t), make([]*pooledConn, 8)
	for i := range conns {
		conns[i] = &pooledConn{returnSeq: int64(i)}
	}
	transitions := rapid.SliceOfN(rapid.IntRange(0, len(conns)*int(stateCount)-1), 2000, 2000).Example(1)
	for _, transition := range transitions {
		p.setStateLocked(conns[transition/int(stateCount)], connState(transition%int(stateCount)))

		var connsByState [stateCount][]*pooledConn
		for _, c := range conns {
			connsByState[c.state] = append(connsByState[c.state], c)
		}
		for state := stateOpening; state < stateCount; state++ {
			require.Len(t, connsByState[state], p.countByState[state])
		}
		require.True(t, slices.Equal(connsByState[stateIdle], p.idle), "idle is sorted by returnSeq")
		slices.SortFunc(connsByState[stateActive], func(a, b *pooledConn) int { return int(a.borrowSeq - b.borrowSeq) })
		require.True(t, slices.Equal(connsByState[stateActive], p.active), "active is sorted by borrowSeq")
	}
}

func TestEveryStateButAbandonedOccupiesASlot(t *testing.T) {
	slotCounts := map[connState]int{
		stateOpening: 1, stateIdle: 1, stateActive: 1, stateChecking: 1, stateClosing: 1, stateAbandoned: 0,
	}
	for state, slotCount := range slotCounts {
		p := newEmptyPool(t, WithMaxSize(1))
		p.setStateLocked(&pooledConn{}, state)
		assert.Equal(t, 1-slotCount, p.countFreeSlotsLocked(), "state %d", state)
	}
}

func TestAbandonedCallOverTheLimitOccupiesASlot(t *testing.T) {
	p := newEmptyPool(t, WithMaxSize(1))
	for range abandonedPerSlot + 1 {
		require.Equal(t, 1, p.countFreeSlotsLocked())
		p.setStateLocked(&pooledConn{}, stateAbandoned)
	}
	assert.Zero(t, p.countFreeSlotsLocked())
}

// newKeyedPool returns a pool whose idle connection i has the key i, and was returned after i-1.
func newKeyedPool(t require.TestingT, size int) *pool {
	p := newEmptyPool(t, WithMaxSize(size), WithSessionKey(func(context.Context) string { return "" }))
	for i := range size {
		p.setStateLocked(&pooledConn{returnSeq: int64(i), key: fmt.Sprint(i), hasKey: true}, stateIdle)
	}
	return p
}

func TestFindIdleConnScansAtMostMaxKeyScanConns(t *testing.T) {
	const size = 1000
	p := newKeyedPool(t, size)
	assert.Same(t, p.idle[size-maxKeyScan], p.findIdleConnLocked(fmt.Sprint(size-maxKeyScan), 0))
	assert.Same(t, p.idle[size-1], p.findIdleConnLocked(fmt.Sprint(size-maxKeyScan-1), 0))
}

func BenchmarkFindIdleConnWithUnknownKey(b *testing.B) {
	p := newKeyedPool(b, 1000)
	for b.Loop() {
		p.findIdleConnLocked("new", 0)
	}
}
