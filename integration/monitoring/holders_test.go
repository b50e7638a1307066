package monitoring

import (
	"database/sql"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/testutil/adaptertest"
)

// leakFromDeepStack leaks Rows with a stack that is long enough to scroll.
func leakFromDeepStack(t *testing.T, f adaptertest.Fixture, query string, depth int) *sql.Rows {
	if depth == 0 {
		return f.LeakRows(t, query)
	}
	return leakFromDeepStack(t, f, query, depth-1)
}

func TestExpandedGroupKeepsStateWhileReordered(t *testing.T) {
	f := newFixture(t, pool.WithMaxSize(50), pool.WithLeakThreshold(time.Hour))
	leakRows := func(query string, count int) {
		for range count {
			f.LeakRows(t, query)
		}
	}
	leakRows("select a", 2)
	rows := leakFromDeepStack(t, f, "select b", 20)
	b := openDebugPage(t, f.Connector)
	b.waitForTexts(".statement", "select a", "select b")

	const group = ".group:nth-child(2)"
	b.clickElement(group + " summary")
	b.waitForText(group+" pre", "leakFromDeepStack")
	b.evaluateScript[bool](`window.trace = document.querySelector(%q), trace.scrollTop = 100, trace.focus(), true`,
		group+" pre")
	assertStateIsKept := func() {
		t.Helper()
		assert.True(t, b.evaluateScript[bool](`trace.isConnected && trace.closest(".group").open`), "expanded")
		assert.True(t, b.evaluateScript[bool](`document.activeElement === trace`), "focused")
		assert.Equal(t, 100, b.evaluateScript[int](`trace.scrollTop`))
	}

	leakRows("select b", 3)
	b.waitForTexts(".statement", "select b", "select a")
	assertStateIsKept()

	for i := range 10 { // These push the expanded group beyond the limit of 10.
		leakRows(fmt.Sprintf("select c%d", i), 4)
	}
	require.NoError(t, rows.Close())
	b.waitForText(group+" .count", "^3 ×$")
	assertStateIsKept()
	b.assertConsoleIsEmpty()
}

func TestExpandedGroupStaysWithoutHoldersUntilCollapsed(t *testing.T) {
	f := newFixture(t, pool.WithLeakThreshold(time.Hour))
	f.LeakRows(t, "select a")
	b := openDebugPage(t, f.Connector)
	b.waitForTexts(".statement", "select a")

	const group = ".group:nth-child(2)"
	for round := range 2 {
		rows := leakFromDeepStack(t, f, "select b", 20)
		b.waitForText(group+" .count", "^1 ×$")
		if round == 0 {
			b.clickElement(group + " summary")
			b.waitForText(group+" pre", "leakFromDeepStack")
			b.getProperty[int](group+" pre", "scrollTop = 100")
			b.clickElement("h1") // Neither the focus nor the pointer keeps the group.
		}
		require.NoError(t, rows.Close())
		b.waitForText(group+" .age", "^no holder now$")
		assert.True(t, b.getProperty[bool](group, "open"))
		assert.Equal(t, 100, b.getProperty[int](group+" pre", "scrollTop"))
		assert.Empty(t, b.getTexts(group+" .holders tbody tr"))
	}

	b.clickElement(group + " summary")
	b.clickElement("h1")
	b.waitForTexts(".statement", "select a")
	b.assertConsoleIsEmpty()
}

func TestLargestGroupAndOldestHolderAreNeverHidden(t *testing.T) {
	f := newFixture(t, pool.WithMaxSize(40))
	f.LeakRows(t, "select oldest")
	for i := range 24 {
		f.LeakRows(t, fmt.Sprintf("select pair%d", i/2))
	}
	for range 11 {
		f.LeakRows(t, "select largest")
	}
	b := openDebugPage(t, f.Connector)
	b.waitForText(".statement", "^select largest$")
	assert.Contains(t, b.getTexts(".statement"), "select oldest")
	assert.Equal(t, []string{"Show more (3 statements hidden)"}, b.getTexts(".more-groups"))
	assert.Regexp(t, `^Oldest holder\s.*\sconnection 1$`, b.getTexts(".tile")[2])
}

func TestLongStatementsAreDistinguishedByTheirTables(t *testing.T) {
	f := newFixture(t)
	columns := "select " + strings.Repeat("long_column_name, ", 40) + "id "
	f.LeakRows(t, columns+"from orders where id = ?", 1)
	f.LeakRows(t, columns+"from archived_orders where id = ?", 1)
	b := openDebugPage(t, f.Connector)
	b.waitForText("[open] .full-statement", "^"+columns+"from orders")

	statements := b.getTexts(".statement")
	require.Len(t, statements, 2)
	assert.Regexp(t, `^select long_column_name.{40,60} … from orders where id = \?$`, statements[0])
	assert.Regexp(t, `^select long_column_name.{40,60} … from archived_orders where id = \?$`, statements[1])
}
