package monitoring

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/testutil/adaptertest"
	"github.com/pool/pool/internal/testutil/fakedriver"
	"github.com/pool/pool/poolhttp"
)

var newFixture = adaptertest.NewFixture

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
	b := openDebugPage(t, f.Connector)
	b.waitForText(".status", "^Healthy$")
	assert.Equal(t, []string{"orders"}, b.getTexts(".name"))
	assert.Contains(t, b.getTexts(".options tr"), "WithMaxSize\t5")

	leaked := []*sql.Rows{f.LeakRows(t, "select pg_advisory_lock(1)")}
	for id := range 3 {
		leaked = append(leaked, f.LeakRows(t, fmt.Sprintf("select * from orders where id = %d", id)))
	}
	b.waitForText(".reason", "^Possible leak: 4 of 5 connections")
	assert.Equal(t, []string{"select * from orders where id = ?", "select pg_advisory_lock(?)"},
		b.getTexts(".statement"))
	assert.Equal(t, []string{"3 ×", "1 ×"}, b.getTexts(".count"))
	assert.Equal(t, []string{"4", "5", "0", "5"}, b.getTexts(".legend :is(.active, .waiting, .limit) b"))
	assert.Regexp(t, `^M\S+ 100\.0L.* 33\.3h0$`, b.getProperty[string]("path.active:not(.area)", `getAttribute("d")`),
		"the line must rise from 0 to 4 on an axis of 6")
	assert.Regexp(t, `^Borrows\t4\t\+4$`, b.getTexts(".counters tbody tr")[0])
	assert.Contains(t, b.evaluateScript[string]("document.title"), "[degraded]")
	b.waitForText(".stack pre", "LeakRows")

	b.evaluateScript[bool](`getSelection().selectAllChildren(document.querySelector("[open] .stack pre")), true`)
	b.waitForNextUpdate()
	assert.Contains(t, b.evaluateScript[string]("getSelection().toString()"), "LeakRows",
		"a poll must not clear the selection")

	for _, rows := range leaked {
		require.NoError(t, rows.Close())
	}
	b.waitForText(".status", "^Healthy$")
	b.waitForTexts(".group")
	b.assertConsoleIsEmpty()
}

func TestDebugPageChartsWaitersAndWaitTime(t *testing.T) {
	f := newFixture(t, pool.WithMaxSize(1))
	b := openDebugPage(t, f.Connector)
	b.waitForText(".status", "^Healthy$")

	f.LeakRows(t, "select 1")
	ctx, cancelWaiters := context.WithCancel(t.Context())
	for range 3 {
		go func() { _ = f.DB.PingContext(ctx) }()
	}
	b.waitForText(".legend .waiting b", "^3$")
	b.waitForText(".legend .longest-wait b", `^[2-9](\.\d)?s$`)
	assert.Equal(t, []string{"–"}, b.getTexts(".legend .wait-time b"), "no wait has ended")
	cancelWaiters()
	b.waitForText(".legend .longest-wait b", "^0$")
	// The last point of the mean is the three waits, which are near the top of the axis.
	assert.Regexp(t, ` [0-5]?\d\.\dh0$`, b.getProperty[string]("path.wait-time", `getAttribute("d")`))
	assert.Regexp(t, `^Timeouts, last minute\s+3\s`, b.getTexts(".tile")[3])
	b.assertConsoleIsEmpty()
}

func TestDebugPageChartsLoadThatNoPollCoincidesWith(t *testing.T) {
	f := newFixture(t)
	f.Server.SetFault(fakedriver.Exec, func(fakedriver.Call) error {
		time.Sleep(2 * time.Millisecond)
		return nil
	})
	b := openDebugPage(t, f.Connector)
	b.waitForText(".legend .borrow-rate b", "^0$")
	assert.Equal(t, []string{"–"}, b.getTexts(".legend .use-time b"))

	repeatUntilTestEnds(t, 50*time.Millisecond, func() {
		_, err := f.DB.Exec("update t set n = 1")
		assert.NoError(t, err)
	})
	b.waitForText(".legend .borrow-rate b", `^(1[5-9]|2[0-1])(\.\d)?$`)
	b.waitForText(".legend .use-time b", `^[2-9](\.\d)?ms$`)
	b.assertConsoleIsEmpty()
}

func TestDebugPageAtAnyMountPathRequestsOnlyItsOwnURL(t *testing.T) {
	handler, mux := poolhttp.NewDebugHandler(newFixture(t).Connector), http.NewServeMux()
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
	leaking := newFixture(t, pool.WithName(markup), pool.WithCheckQuery("select "+markup))
	failing := newFixture(t)
	leaking.LeakRows(t, "select "+markup+" where a = ? and b = 'tiger'", "tiger")
	failing.Server.FailCalls(fakedriver.Connect, errors.New(markup+" postgres://scott:tiger@db.test"))
	b := openDebugPage(t, leaking.Connector, failing.Connector)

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
	handler := poolhttp.NewDebugHandler(newFixture(t).Connector)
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

	b.clickElement("#pause")
	b.waitForText("#poll-error", "HTTP 502.* Polling is paused")
	assert.NotContains(t, b.getTexts("#poll-error")[0], "Retrying")
	b.clickElement("#pause")
	b.waitForText("#poll-error", "HTTP 502.* Retrying")

	isFailing.Store(false)
	b.waitForNextUpdate()
	assert.Empty(t, b.getTexts("#poll-error"))
	path := b.getProperty[string]("path.idle", `getAttribute("d")`)
	assert.Equal(t, 2, strings.Count(path, "M"), "the chart must show the gap")
}

func TestDebugPageOfFrozenServiceIsStaleBeforePollTimesOut(t *testing.T) {
	var frozen sync.Mutex
	handler := poolhttp.NewDebugHandler(newFixture(t).Connector)
	b := openPage(t, startHTTPServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		frozen.Lock()
		defer frozen.Unlock()
		handler.ServeHTTP(w, r)
	})))
	b.waitForText(".status", "^Healthy$")

	func() {
		frozen.Lock()
		defer frozen.Unlock()
		b.waitForText("#poll-error", `^The service has not answered.*The data below is from \d\d:`)
		assert.Len(t, b.getTexts("main.stale"), 1)
		assert.Contains(t, b.evaluateScript[string]("document.title"), "[no data]")
	}()
	b.waitForTexts("#poll-error, main.stale")
}

func TestDebugPageWhilePausedDoesNotPoll(t *testing.T) {
	b := openDebugPage(t, newFixture(t).Connector)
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
				f.LeakRows(t, fmt.Sprintf("select id from table_%d", max(i, holderCount/2-1)))
			}
			b := openDebugPage(t, f.Connector)
			b.waitForText(".holder-summary", fmt.Sprintf("^%d,000 connections", holderCount/1000))
			b.waitForText(".more-holders", "holders hidden")
			assert.Less(t, b.evaluateScript[int](`document.querySelectorAll("*").length`), 1000)
			t.Logf("durations of the polls in ms: %.0f",
				b.evaluateScript[[]float64](`performance.getEntriesByType("resource").map(e => e.duration)`))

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
	const name = "orders_reporting_replica_europe_west_1_a"
	leaking := newFixture(t, pool.WithName(name), pool.WithLeakThreshold(time.Millisecond))
	leaking.LeakRows(t, "select "+strings.Repeat("long_column_name,", 20)+"id from orders")
	failing := newFixture(t, pool.WithName(name))
	failing.Server.FailCalls(fakedriver.Connect, errors.New("dial tcp: lookup "+strings.Repeat("long_host_name", 10)))
	b := openDebugPage(t, leaking.Connector, failing.Connector, nil)
	b.waitForText(".stack pre", "LeakRows")
	assert.Equal(t, []string{name + ": degraded", name + " (2): unhealthy", "pool 3: unhealthy"}, b.getTexts("nav a"))
	assert.Equal(t, "Last database response\nnone yet", strings.TrimSpace(b.getTexts("#pool-2 .tile")[5]))

	backgrounds := map[string]string{}
	for _, colorScheme := range []string{"light", "dark"} {
		for _, width := range []int64{320, 360, 390, 700, 1400} {
			b.setDisplay(colorScheme, width, 1800)
			assert.Empty(t, b.listOverflowingElements(), "width %d", width)
			assert.Empty(t, b.listWrappedLineNumbers(), "width %d", width)
			b.saveScreenshot(fmt.Sprintf("%s-%d", colorScheme, width))
		}
		backgrounds[colorScheme] = b.evaluateScript[string]("getComputedStyle(document.body).backgroundColor")
	}
	assert.NotEqual(t, backgrounds["light"], backgrounds["dark"])
	b.assertConsoleIsEmpty()
}

// listOverflowingElements returns the elements whose content is cut off, or needs horizontal scrolling.
func (b *browser) listOverflowingElements() []string {
	return b.evaluateScript[[]string](`[...document.querySelectorAll("html, .badge, .tile, .pool")]
		.filter((e) => e.scrollWidth > e.clientWidth)
		.map((e) => e.tagName + "." + e.className)`)
}

// listWrappedLineNumbers returns each "file.go:123" of the first stack that is on two lines.
func (b *browser) listWrappedLineNumbers() []string {
	return b.evaluateScript[[]string](`{
		const walker = document.createTreeWalker(document.querySelector(".stack pre"), NodeFilter.SHOW_TEXT);
		const wrapped = [];
		while (walker.nextNode()) {
			for (const match of walker.currentNode.data.matchAll(/\w+\.go:\d+/g)) {
				const range = new Range();
				range.setStart(walker.currentNode, match.index);
				range.setEnd(walker.currentNode, match.index + match[0].length);
				if (range.getClientRects().length > 1) wrapped.push(match[0]);
			}
		}
		wrapped
	}`)
}
