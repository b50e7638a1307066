package stmtcache

import (
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The scenario tests cover the caching rules. These cover races and bounds,
// which are hard to reach from there.

type fakeStmt struct{ driver.Stmt }

func (fakeStmt) Close() error { return nil }

func prepareEntry(t *testing.T, c *Cache, query string, kind Kind, duringPrepare func()) *Entry {
	e, err := c.Prepare(query, kind, 0, func() (driver.Stmt, error) {
		duringPrepare()
		return fakeStmt{}, nil
	})
	require.NoError(t, err)
	return e
}

func TestInvalidateAppliesToStatementInUse(t *testing.T) {
	var registry QueryRegistry
	c := New(4, &registry)
	stale := prepareEntry(t, &c, "select 1", Reprepare, func() {})
	fresh := prepareEntry(t, &c, "select 2", Reprepare, func() {})
	registry.Invalidate("select 1")
	c.Put(stale, 0)
	c.Put(fresh, 0)
	assert.Nil(t, c.Take("select 1", Reprepare, 0, 0))
	assert.Same(t, fresh, c.Take("select 2", Reprepare, 0, 0))
}

func TestOverlappingInitialPreparesCacheOnlyTheLaterOne(t *testing.T) {
	var registry QueryRegistry
	slow, quick := New(4, &registry), New(4, &registry)
	slow.Put(prepareEntry(t, &slow, "select 1", InitialPrepare, func() {
		quick.Put(prepareEntry(t, &quick, "select 1", InitialPrepare, func() {}), 0)
	}), 0)
	assert.Nil(t, slow.Take("select 1", Reprepare, 0, 0))
	assert.NotNil(t, quick.Take("select 1", Reprepare, 0, 0))
}

func TestCacheBoundsEntriesRecordsAndQueryBytes(t *testing.T) {
	var registry QueryRegistry
	c := New(DefaultCapacity, &registry)
	cacheHotEntry := func(query string) {
		e := prepareEntry(t, &c, query, InitialPrepare, func() {})
		e.RecordExecution()
		e.RecordExecution()
		c.Put(e, 0)
		for c.CountPendingClose() > 0 {
			require.NoError(t, c.CloseOnePending())
		}
	}
	for i := range 3 * maxUnusedRecords {
		cacheHotEntry(fmt.Sprint("select ", i))
		_, err := c.Prepare(fmt.Sprint("invalid ", i), InitialPrepare, 0, func() (driver.Stmt, error) {
			return nil, errors.New("syntax")
		})
		require.Error(t, err)
	}
	assert.Len(t, c.byQuery, DefaultCapacity)
	assert.Len(t, registry.records, DefaultCapacity+maxUnusedRecords)

	for i := range 8 {
		cacheHotEntry(fmt.Sprint(i, strings.Repeat(" ", 5<<20)))
		assert.Len(t, c.byQuery, 1, "only the last of the long queries")
	}
}
