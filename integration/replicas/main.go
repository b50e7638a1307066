// Command replicas runs the service in examples/replicas on a temporary PostgreSQL primary and two replicas,
// all on loopback. That package's documentation has the requests to try.
package main

import (
	"context"
	"database/sql/driver"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/pool/pool/examples/replicas"
	"github.com/pool/pool/integration/internal/servers"
)

func main() {
	port := flag.Int("port", 8080, "the loopback port to listen on; 0 selects a free port")
	flag.Parse()
	if err := runDemo(*port); err != nil {
		slog.Error("replicas failed", "error", err)
		os.Exit(1)
	}
}

func runDemo(port int) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port))
	if err != nil {
		return fmt.Errorf("-port: %w", err)
	}
	defer listener.Close()
	set, err := servers.StartPostgresReplicaSet(2)
	if err != nil {
		return err
	}
	defer set.Close()
	return serveNotes(ctx, listener, set)
}

// serveNotes runs the service on the hosts of set until ctx ends.
func serveNotes(ctx context.Context, listener net.Listener, set *servers.ReplicaSet) error {
	var hosts []driver.Connector
	for i := range set.Hosts {
		config, err := pgx.ParseConfig(set.DSN(i))
		if err != nil {
			return err
		}
		hosts = append(hosts, stdlib.GetConnector(*config))
	}
	service, err := replicas.OpenService(ctx, hosts)
	if err != nil {
		return err
	}
	defer service.Close()

	mux := http.NewServeMux()
	service.Register(mux)
	mux.Handle("POST /promote", newPromoteHandler(set))
	server := &http.Server{Handler: http.NewCrossOriginProtection().Handler(mux), ReadHeaderTimeout: 5 * time.Second}
	serveErr := make(chan error, 1)
	go func() { serveErr <- server.Serve(listener) }()
	slog.Info("serving", "url", fmt.Sprintf("http://%s/notes", listener.Addr()))
	select {
	case err := <-serveErr:
		return err
	case <-ctx.Done():
	}
	shutdownCtx, cancel := context.WithTimeout(context.Background(), 15*time.Second)
	defer cancel()
	return server.Shutdown(shutdownCtx)
}

// newPromoteHandler does what a failover manager would. It does not tell the service, which finds the new primary
// by polling. The crashed host stays down, so later requests change nothing.
func newPromoteHandler(set *servers.ReplicaSet) http.HandlerFunc {
	oldPrimary, newPrimary, replica := set.Hosts[0], set.Hosts[1], set.Hosts[2]
	promote := sync.OnceValue(func() error {
		oldPrimary.Crash()
		return errors.Join(newPrimary.Promote(), replica.Follow(newPrimary))
	})
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := promote(); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		fmt.Fprintf(w, "%s has crashed, and %s is the primary\n", oldPrimary.Addr(), newPrimary.Addr())
	}
}
