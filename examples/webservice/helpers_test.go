package main

import (
	"context"
	"errors"
	"io"
	"log"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool/internal/testutil/fakedriver"
	"github.com/pool/pool/internal/testutil/logbuffer"
)

const testTimeout, pollInterval = 20 * time.Second, 2 * time.Millisecond

var errRefused = errors.New("connection refused")

// testServer is a service that listens on loopback.
type testServer struct {
	addr, debugAddr string
	stop            func() error // cancels the context, as SIGTERM does, and returns the result
}

func openTestListeners(t *testing.T) listeners {
	l, err := openListeners(config{addr: "127.0.0.1:0"})
	require.NoError(t, err)
	return l
}

func startServer(t *testing.T, serve func(context.Context, listeners) error) testServer {
	l := openTestListeners(t)
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error, 1)
	go func() { result <- serve(ctx, l) }()
	stop := sync.OnceValue(func() error {
		cancel()
		return <-result
	})
	t.Cleanup(func() { assert.NoError(t, stop()) })
	return testServer{l.public.Addr().String(), l.debug.Addr().String(), stop}
}

func startProgram(t *testing.T, cfg config) testServer {
	return startServer(t, func(ctx context.Context, l listeners) error { return runService(ctx, l, cfg) })
}

func newSampleService(t *testing.T) *service {
	inner, cleanUp, err := createSampleDatabase(t.Context())
	require.NoError(t, err)
	t.Cleanup(cleanUp)
	s, err := newService(t.Context(), inner)
	require.NoError(t, err)
	return s
}

func newFakeService(t *testing.T) (*service, *fakedriver.Server) {
	database := fakedriver.New(fakedriver.Full)
	s, err := newService(t.Context(), database)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.db.Close()) })
	return s, database
}

// startWithFullPool serves from a pool whose only connection is active until returnConn is called.
func startWithFullPool(t *testing.T) (_ testServer, _ *service, returnConn func()) {
	t.Setenv("EMPLOYEES_MAX_SIZE", "1")
	s := newSampleService(t)
	conn, err := s.db.Conn(t.Context())
	require.NoError(t, err)
	return startServer(t, s.serveRequests), s, func() { require.NoError(t, conn.Close()) }
}

type response struct {
	status           int
	body, retryAfter string
}

func (s testServer) getPath(t *testing.T, path string) response {
	return getURL(t, "http://"+s.addr+path)
}

func (s testServer) getDebugReport(t *testing.T) string {
	return getURL(t, "http://"+s.debugAddr+debugPath+"?format=json").body
}

func getURL(t *testing.T, url string) response {
	client := http.Client{Timeout: testTimeout, Transport: &http.Transport{DisableKeepAlives: true}}
	r, err := client.Get(url)
	if !assert.NoError(t, err) {
		return response{}
	}
	defer r.Body.Close()
	body, err := io.ReadAll(r.Body)
	assert.NoError(t, err)
	return response{r.StatusCode, string(body), r.Header.Get("Retry-After")}
}

func recordLog(t *testing.T) *logbuffer.Buffer {
	buffer, previous := new(logbuffer.Buffer), log.Writer()
	log.SetOutput(buffer)
	t.Cleanup(func() { log.SetOutput(previous) })
	return buffer
}

func waitForMatches(t *testing.T, b *logbuffer.Buffer, substring string, minCount int) {
	t.Helper()
	require.Eventually(t, func() bool { return b.CountOccurrences(substring) >= minCount }, testTimeout, pollInterval)
}
