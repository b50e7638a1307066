// Command webservice serves the EMPLOYEE table over HTTP, through a pool.
//
//	go run ./examples/webservice                      # a temporary SQLite file
//	go run ./examples/webservice -dsn oracle://...    # an existing table, only read
//	go run ./examples/webservice -dsn-file dsn.txt    # the same; SIGHUP rotates to the file's new DSN
//
// It serves GET /employees, /employees/{id}, /ready and /metrics on port 8080, and
// the pool's debug page at http://127.0.0.1:6060/debug/pool. A background job logs
// the headcount each minute. Variables such as EMPLOYEES_MAX_SIZE and
// EMPLOYEES_MAX_WAIT override the pool's options.
//
// To see it shed load with 503s:
//
//	EMPLOYEES_MAX_SIZE=1 EMPLOYEES_MAX_WAIT=0 go run ./examples/webservice
//	curl -Z --no-progress-meter -o /dev/null -w '%{http_code}\n' 'http://127.0.0.1:8080/employees?[1-200]'
//
// To see a leak on the debug page and in the log:
//
//	EMPLOYEES_LEAK_THRESHOLD=5s go run ./examples/webservice -leak 10m
//	curl 'http://127.0.0.1:8080/leak?[1-8]'
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

const (
	readHeaderTimeout = 5 * time.Second
	shutdownTimeout   = 10 * time.Second
)

// config holds the command-line flags.
type config struct {
	addr         string
	debugPort    int
	dsn, dsnFile string
	leakDuration time.Duration
}

func main() {
	var cfg config
	flag.StringVar(&cfg.addr, "addr", "127.0.0.1:8080", "the address to listen on")
	flag.IntVar(&cfg.debugPort, "debug-port", 6060, "the loopback port of the debug page; 0 selects a free port")
	flag.StringVar(&cfg.dsn, "dsn", "", "an oracle:// URL; without one, a temporary SQLite database is used")
	flag.StringVar(&cfg.dsnFile, "dsn-file", "", "a file that contains the URL, and is read again on SIGHUP")
	flag.DurationVar(&cfg.leakDuration, "leak", 0, "serve GET /leak, which leaks a connection for this `duration`")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	listeners, err := openListeners(cfg)
	if err == nil {
		err = runService(ctx, listeners, cfg)
	}
	stop()
	if err != nil {
		slog.Error("webservice failed", "error", err)
		os.Exit(1)
	}
}

type listeners struct{ public, debug net.Listener }

func openListeners(cfg config) (listeners, error) {
	public, err := net.Listen("tcp", cfg.addr)
	if err != nil {
		return listeners{}, fmt.Errorf("-addr: %w", err)
	}
	// The debug page shows SQL and stacks without authentication, so its host is not configurable.
	debug, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", cfg.debugPort))
	if err != nil {
		return listeners{}, errors.Join(fmt.Errorf("-debug-port: %w", err), public.Close())
	}
	return listeners{public, debug}, nil
}

func runService(ctx context.Context, l listeners, cfg config) error {
	defer l.public.Close()
	defer l.debug.Close()
	inner, cleanUp, err := openDatabase(ctx, cfg)
	if err != nil {
		return err
	}
	defer cleanUp()
	s, err := newService(ctx, inner)
	if err != nil {
		return err
	}
	s.dsnFile = cfg.dsnFile
	s.leakDuration = cfg.leakDuration
	return s.serveRequests(ctx, l)
}

// serveRequests runs until ctx ends. It then lets requests finish before it closes
// the pool, because those still waiting for a connection would get pool.ErrClosed.
func (s *service) serveRequests(ctx context.Context, l listeners) error {
	jobCtx, stopJobs := context.WithCancel(ctx)
	go s.reportHeadcount(jobCtx)
	if s.dsnFile != "" {
		signals := make(chan os.Signal, 1)
		signal.Notify(signals, syscall.SIGHUP)
		defer signal.Stop(signals)
		go s.rotateOnSignal(jobCtx, signals)
	}

	publicServer := &http.Server{Handler: s.newPublicHandler(), ReadHeaderTimeout: readHeaderTimeout}
	debugServer := &http.Server{Handler: s.newDebugHandler(), ReadHeaderTimeout: readHeaderTimeout}
	serveErrors := make(chan error, 2)
	go func() { serveErrors <- publicServer.Serve(l.public) }()
	go func() { serveErrors <- debugServer.Serve(l.debug) }()
	slog.Info("listening",
		"url", "http://"+l.public.Addr().String()+"/employees",
		"debug_url", "http://"+l.debug.Addr().String()+debugPath)

	var err error
	select {
	case err = <-serveErrors:
	case <-ctx.Done():
	}
	stopJobs() // Otherwise the pool's shutdown would wait for a job's query.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	// The debug server closes last, so that it can show which holders delay the shutdown.
	return errors.Join(err, publicServer.Shutdown(ctx), s.shutDownPool(ctx), debugServer.Close())
}
