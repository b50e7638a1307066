// Employees reads a table through the pool, and then demonstrates
// connection sharing, the max size and the idle timeout.
//
// By default it uses a temporary SQLite file:
//
//	go run ./examples/employees
//
// Given a DSN, it reads the EMPLOYEE table of an Oracle database instead. It
// changes nothing there unless -seed is set, which creates that table:
//
//	go run ./examples/employees -dsn oracle://user:password@host:1521/service
package main

import (
	"context"
	"database/sql"
	"flag"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	go_ora "github.com/sijms/go-ora/v2"
	_ "modernc.org/sqlite"

	"github.com/pool/pool"
)

const (
	maxSize     = 10
	initialSize = 5
	minSize     = 2
	// A service would use minutes. This value keeps the demo short.
	idleTimeout = 1500 * time.Millisecond
)

func main() {
	dsn := flag.String("dsn", "",
		"an Oracle `URL`, oracle://user:password@host:1521/service (default: a temporary SQLite file)")
	seed := flag.Bool("seed", false, "create and fill the EMPLOYEE table in the Oracle database")
	flag.Parse()
	log.SetFlags(0)
	if flag.NArg() > 0 {
		log.Fatal("employees: takes no arguments; pass an Oracle URL with -dsn")
	}
	if err := run(context.Background(), os.Stdout, *dsn, *seed); err != nil {
		log.Fatal("employees: ", err)
	}
}

func run(ctx context.Context, out io.Writer, dsn string, seed bool) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	options := []pool.Option{
		pool.WithMaxSize(maxSize),
		pool.WithInitialSize(initialSize),
		pool.WithMinSize(minSize),
		pool.WithIdleTimeout(idleTimeout),
		// The demo exhausts the pool on purpose. A service should keep the warning.
		pool.WithLogger(slog.New(slog.DiscardHandler)),
	}
	if dsn != "" {
		return runDemo(ctx, out, pool.NewConnector(go_ora.NewConnector(dsn), options...), seed)
	}

	dir, err := os.MkdirTemp("", "employees")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	connector, err := pool.OpenConnector("sqlite", filepath.Join(dir, "employees.db"), options...)
	if err != nil {
		return err
	}
	return runDemo(ctx, out, connector, true)
}

func runDemo(ctx context.Context, out io.Writer, connector *pool.Connector, seed bool) error {
	db := sql.OpenDB(connector)
	defer db.Close() // This closes the pool too.

	// WaitReady reports a wrong address or password before the first request.
	if err := connector.WaitReady(ctx); err != nil {
		return fmt.Errorf("connecting: %w", err)
	}
	fmt.Fprintf(out, "Ready with %d connections open, of at most %d.\n\n", connector.Stats().Idle, maxSize)

	if seed {
		if err := createEmployees(ctx, db); err != nil {
			return fmt.Errorf("seeding: %w", err)
		}
	}

	// Prepare once, and share the statement. The pool caches it on each connection.
	query, err := db.PrepareContext(ctx, "select ID, NAME from EMPLOYEE")
	if err != nil {
		return fmt.Errorf("preparing the query: %w", err)
	}
	defer query.Close()

	employees, err := listEmployees(ctx, query)
	if err != nil {
		return fmt.Errorf("reading EMPLOYEE (-seed creates it): %w", err)
	}
	for _, e := range employees {
		fmt.Fprintf(out, "%4d  %s\n", e.id, e.name)
	}
	fmt.Fprintln(out)

	if err := showSharing(ctx, out, connector, query); err != nil {
		return err
	}
	if err := showLimit(ctx, out, connector, db, query); err != nil {
		return err
	}
	return showEviction(ctx, out, connector)
}
