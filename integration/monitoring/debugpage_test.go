package monitoring

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/testutil/fakedriver"
	"github.com/pool/pool/poolhttp"
)

type fixture struct {
	server    *fakedriver.Server
	connector *pool.Connector
	db        *sql.DB
}

func newFixture(t *testing.T, opts ...pool.Option) fixture {
	server := fakedriver.New(fakedriver.Full)
	connector := pool.NewConnector(server, append(opts, pool.WithLogger(slog.New(slog.DiscardHandler)))...)
	db := sql.OpenDB(connector)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	return fixture{server, connector, db}
}

// leakRows holds one connection until the test ends or the result is closed.
func (f fixture) leakRows(t *testing.T, query string, args ...any) *sql.Rows {
	rows, err := f.db.Query(query, args...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, rows.Close()) })
	return rows
}

func startHTTPServer(t *testing.T, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func openDebugPage(t *testing.T, connectors ...*pool.Connector) *browser {
	return openPage(t, startHTTPServer(t, poolhttp.NewDebugHandler(connectors...)))
}

func TestDebugPageFollowsLeakWithoutReload(t *testing.T) {
	f := newFixture(t, pool.WithName("orders"), pool.WithMaxSize(5), pool.WithLeakThreshold(time.Second))
	b := openDebugPage(t, f.connector)
	b.waitForText(".status", "^Healthy$")
	assert.Equal(t, []string{"orders"}, b.getTexts(".name"))
	assert.Contains(t, b.getTexts(".options tr"), "WithMaxSize\t5")

	leaked := []*sql.Rows{f.leakRows(t, "select pg_advisory_lock(1)")}
	for id := range 3 {
		leaked = append(leaked, f.leakRows(t, fmt.Sprintf("select * from orders where id = %d", id)))
	}
	b.waitForText(".reason", "^Possible leak: 4 of 5 connections")
	assert.Equal(t, []string{"select pg_advisory_lock(?)", "select * from orders where id = ?"}, b.getTexts(".statement"))
	assert.Equal(t, []string{"1 ×", "3 ×"}, b.getTexts(".count"))
	assert.Equal(t, []string{"4", "5", "0", "5"}, b.getTexts(".legend :is(.active, .waiting, .limit) b"))
	assert.Regexp(t, `^M\S+ 100\.0L.* 33\.3h0$`, b.evaluateScript[string](`document.querySelector("path.active:not(.area)").getAttribute("d")`),
		"the line must rise from 0 to 4 on an axis of 6")
	assert.Regexp(t, `^Borrows\t4\t\+4$`, b.getTexts(".counters tbody tr")[0])
	assert.Contains(t, b.evaluateScript[string]("document.title"), "[degraded]")
	b.waitForText(".stack pre", "leakRows")

	b.evaluateScript[bool](`getSelection().selectAllChildren(document.querySelector("[open] .stack pre")), true`)
	b.waitForNextUpdate()
	assert.Contains(t, b.evaluateScript[string]("getSelection().toString()"), "leakRows", "a poll must not clear the selection")

	for _, rows := range leaked {
		require.NoError(t, rows.Close())
	}
	b.waitForText(".status", "^Healthy$")
	assert.Empty(t, b.getTexts(".group"))
	b.assertConsoleIsEmpty()
}

func TestDebugPageChartsWaitersAndWaitTime(t *testing.T) {
	f := newFixture(t, pool.WithMaxSize(1))
	b := openDebugPage(t, f.connector)
	b.waitForText(".status", "^Healthy$")

	f.leakRows(t, "select 1")
	ctx, cancelWaiters := context.WithCancel(t.Context())
	for range 3 {
		go func() { _ = f.db.PingContext(ctx) }()
	}
	b.waitForText(".legend .waiting b", "^3$")
	b.waitForNextUpdate()
	cancelWaiters()
	b.waitForText(".chart:last-child .y-axis span", `\ds$`) // The axis was 10ms, and the waits took over a second.
	assert.Regexp(t, `^Timeouts\s+3\s`, b.getTexts(".tile")[3])
	b.assertConsoleIsEmpty()
}

func TestDebugPageAtAnyMountPathRequestsOnlyItsOwnURL(t *testing.T) {
	handler, mux := poolhttp.NewDebugHandler(newFixture(t).connector), http.NewServeMux()
	mux.Handle("GET /exact", handler)
	mux.Handle("/sub/tree/", handler)
	mux.Handle("/stripped/", http.StripPrefix("/stripped/", handler))
	origin := startHTTPServer(t, mux)
	for _, path := range []string{"/exact", "/exact?token=1", "/sub/tree/", "/stripped/"} {
		t.Run(path, func(t *testing.T) {
			b := openPage(t, origin+path)
			b.waitForText(".status", "^Healthy$")
			requestURLs, _ := b.getRecords()
			require.GreaterOrEqual(t, len(requestURLs), 2)
			for _, url := range requestURLs {
				assert.True(t, strings.HasPrefix(url, origin+path) || url == "data:,", url)
			}
			b.assertConsoleIsEmpty()
		})
	}
}

func TestDebugPageShowsMarkupAsTextAndOmitsSecrets(t *testing.T) {
	const markup = "</script><img src=x onerror=alert()><b id=injected>&amp;</b>"
	leaking, failing := newFixture(t, pool.WithName(markup), pool.WithCheckQuery("select "+markup)), newFixture(t)
	leaking.leakRows(t, "select "+markup+" where a = ? and b = 'tiger'", "tiger")
	failing.server.FailCalls(fakedriver.Connect, errors.New(markup+" postgres://scott:tiger@db.test"))
	b := openDebugPage(t, leaking.connector, failing.connector)

	b.waitForText("#pool-2 .status", "^Unhealthy$")
	for _, selector := range []string{".name", "nav a", ".statement", ".options", "#pool-2 .reason", "#pool-2 .state"} {
		assert.Contains(t, b.getTexts(selector)[0], markup, selector)
	}
	assert.Zero(t, b.evaluateScript[int](`document.querySelectorAll("img, #injected").length`))
	assert.NotContains(t, b.evaluateScript[string]("document.documentElement.outerHTML"), "tiger")
	b.assertConsoleIsEmpty()
}

func TestDebugPageShowsFailedPollAndRecovers(t *testing.T) {
	var isFailing atomic.Bool
	handler := poolhttp.NewDebugHandler(newFixture(t).connector)
	b := openPage(t, startHTTPServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if isFailing.Load() {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		handler.ServeHTTP(w, r)
	})))
	b.waitForText(".status", "^Healthy$")
	assert.Empty(t, b.getTexts("#poll-error"))

	isFailing.Store(true)
	b.waitForText("#poll-error", `HTTP 502.*The data below is from \d\d:`)
	b.saveScreenshot("failed-poll")

	isFailing.Store(false)
	b.waitForNextUpdate()
	assert.Empty(t, b.getTexts("#poll-error"))
	assert.Equal(t, 2, strings.Count(b.evaluateScript[string](`document.querySelector("path.idle").getAttribute("d")`), "M"), "the chart must show the gap")
}

func TestDebugPageWhilePausedDoesNotPoll(t *testing.T) {
	b := openDebugPage(t, newFixture(t).connector)
	b.waitForText(".status", "^Healthy$")
	b.clickElement("#pause")
	b.waitForText("#updated", "^Paused at")
	requestsBefore, _ := b.getRecords()
	time.Sleep(2500 * time.Millisecond)
	requestsAfter, _ := b.getRecords()
	assert.Equal(t, requestsBefore, requestsAfter)

	b.clickElement("#pause")
	b.waitForText("#updated", "^Updated")
}

func TestDebugPageWithoutConnectorsSaysSo(t *testing.T) {
	b := openDebugPage(t)
	b.waitForText("#no-pools", "No connector")
	b.assertConsoleIsEmpty()
}

func TestDebugPageWithManyHoldersKeepsDOMSmall(t *testing.T) {
	for _, holderCount := range []int{1000, 10_000} {
		t.Run(fmt.Sprint(holderCount), func(t *testing.T) {
			f := newFixture(t, pool.WithMaxSize(holderCount+1), pool.WithLeakThreshold(time.Hour))
			for i := range holderCount { // The first half share one statement.
				f.leakRows(t, fmt.Sprintf("select id from table_%d", max(i, holderCount/2-1)))
			}
			b := openDebugPage(t, f.connector)
			b.waitForText(".holder-summary", fmt.Sprintf("^%d,000 connections", holderCount/1000))
			b.waitForText(".more-holders", "holders hidden")
			assert.Less(t, b.evaluateScript[int](`document.querySelectorAll("*").length`), 1000)
			t.Logf("durations of the polls in ms: %.0f", b.evaluateScript[[]float64](`performance.getEntriesByType("resource").map(e => e.duration)`))

			b.clickElement("[open] .more-holders")
			b.clickElement(".more-groups")
			b.waitForNextUpdate()
			assert.Len(t, b.getTexts(".holders tbody tr"), 110)
			assert.Len(t, b.getTexts(".group"), 110)
			b.assertConsoleIsEmpty()
		})
	}
}

func TestDebugPageFitsViewportInBothColorSchemes(t *testing.T) {
	leaking, failing := newFixture(t, pool.WithName("orders"), pool.WithLeakThreshold(time.Millisecond)), newFixture(t, pool.WithName("orders"))
	leaking.leakRows(t, "select "+strings.Repeat("long_column_name,", 20))
	failing.server.FailCalls(fakedriver.Connect, errors.New("dial tcp: lookup "+strings.Repeat("long_host_name", 10)))
	b := openDebugPage(t, leaking.connector, failing.connector, nil)
	b.waitForText(".stack pre", "leakRows")
	assert.Equal(t, []string{"orders: degraded", "orders (2): unhealthy", "pool 3: unhealthy"}, b.getTexts("nav a"))

	backgrounds := map[string]string{}
	for _, colorScheme := range []string{"light", "dark"} {
		for _, width := range []int64{340, 700, 1400} {
			b.setDisplay(colorScheme, width, 1800)
			assert.Zero(t, b.evaluateScript[int]("document.documentElement.scrollWidth - document.documentElement.clientWidth"), "width %d", width)
			b.saveScreenshot(fmt.Sprintf("%s-%d", colorScheme, width))
		}
		backgrounds[colorScheme] = b.evaluateScript[string]("getComputedStyle(document.body).backgroundColor")
	}
	assert.NotEqual(t, backgrounds["light"], backgrounds["dark"])
	b.assertConsoleIsEmpty()
}
