package poolhttp

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/membername"
	"github.com/pool/pool/poolcluster"
)

var (
	//go:embed assets/page.html
	pageHTML string
	//go:embed assets/page.css
	pageCSS string
	//go:embed assets/format.js
	formatJS string
	//go:embed assets/chart.js
	chartJS string
	//go:embed assets/holders.js
	holdersJS string
	//go:embed assets/pool.js
	poolJS string
	//go:embed assets/cluster.js
	clusterJS string
	//go:embed assets/page.js
	pageJS string
)

// NewDebugHandler returns a read-only page that shows each pool's health, live charts,
// holders, counters and options. It can be mounted at any path, and loads no other
// resource. A request with "Accept: application/json" or "?format=json" gets the
// same data as JSON, with durations in nanoseconds.
//
// The browser polls once a second and keeps the history, so the handler does no work
// while the page is closed. However many clients poll, it runs a health check that
// may ping or dial at most once in 5 seconds for each pool.
//
// The page shows SQL without literals, stack traces, and errors with passwords
// masked. It has no authentication: like net/http/pprof, serve it on a private port.
func NewDebugHandler(connectors ...*pool.Connector) http.Handler {
	return newDebugHandler(namePools(connectors), nil)
}

// NewClusterDebugHandler is [NewDebugHandler] for clusters. Above the members' pools, the page shows each
// member's role, lag and share of the borrows, and why a member serves no calls.
func NewClusterDebugHandler(clusters ...*poolcluster.Connector) http.Handler {
	var pools []namedPool
	var monitors []clusterMonitor
	for _, cluster := range nameClusters(clusters) {
		monitors = append(monitors, clusterMonitor{cluster, len(pools)})
		if cluster.connector == nil {
			continue
		}
		names := membername.List(cluster.connector)
		for i, member := range cluster.connector.Members() {
			pools = appendPool(pools, names[i], member.Pool)
		}
	}
	return newDebugHandler(pools, monitors)
}

func newDebugHandler(pools []namedPool, clusters []clusterMonitor) *debugHandler {
	h := &debugHandler{clusters: clusters}
	h.page, h.securityPolicy = buildPage()
	for _, p := range pools {
		h.pools = append(h.pools, &poolMonitor{namedPool: p})
	}
	return h
}

type debugHandler struct {
	page           string
	securityPolicy string
	pools          []*poolMonitor
	clusters       []clusterMonitor
}

// debugReport is the JSON response.
type debugReport struct {
	Time     time.Time
	Clusters []clusterReport `json:",omitzero"`
	Pools    []poolReport
}

// buildPage inlines the style and the scripts, so that the page has a single URL and
// does not depend on its mount path. The policy allows them by hash, and nothing else.
func buildPage() (page, securityPolicy string) {
	// A browser converts CRLF before it hashes, and git may check the assets out with CRLF.
	toLF := strings.NewReplacer("\r\n", "\n").Replace
	style := toLF(pageCSS)
	script := toLF(formatJS + chartJS + holdersJS + poolJS + clusterJS + pageJS)
	page = strings.NewReplacer(
		"<style></style>", "<style>"+style+"</style>",
		`<script type="module"></script>`, `<script type="module">`+script+"</script>",
	).Replace(pageHTML)
	return page, fmt.Sprintf("default-src 'none'; style-src %s; script-src %s; connect-src 'self'; img-src data:; "+
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
		formatHashSource(style), formatHashSource(script))
}

func formatHashSource(content string) string {
	hash := sha256.Sum256([]byte(content))
	return "'sha256-" + base64.StdEncoding.EncodeToString(hash[:]) + "'"
}

func (h *debugHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "the debug page is read-only: use GET", http.StatusMethodNotAllowed)
		return
	}
	w.Header().Set("Content-Security-Policy", h.securityPolicy)
	w.Header().Add("Vary", "Accept")
	if !isJSONRequested(r) {
		setContentHeaders(w, "text/html; charset=utf-8")
		_, _ = io.WriteString(w, h.page) // It fails only if the client has disconnected.
		return
	}

	body, err := json.Marshal(h.buildReport(r.Context()))
	if err != nil {
		http.Error(w, "encoding the report: "+err.Error(), http.StatusInternalServerError)
		return
	}
	setContentHeaders(w, "application/json")
	_, _ = w.Write(append(body, '\n'))
}

func (h *debugHandler) buildReport(ctx context.Context) debugReport {
	report := debugReport{Pools: make([]poolReport, len(h.pools))}
	var builders sync.WaitGroup
	for i, m := range h.pools {
		builders.Go(func() { report.Pools[i] = m.buildReport() })
	}
	builders.Wait()
	for _, m := range h.clusters {
		report.Clusters = append(report.Clusters, m.buildReport(ctx, report.Pools))
	}
	report.Time = time.Now()
	return report
}

// isJSONRequested reports whether the query has format=json, or Accept lists JSON before HTML.
func isJSONRequested(r *http.Request) bool {
	beforeHTML, _, _ := strings.Cut(strings.ToLower(strings.Join(r.Header.Values("Accept"), ",")), "text/html")
	return r.URL.Query().Get("format") == "json" || strings.Contains(beforeHTML, "application/json")
}
