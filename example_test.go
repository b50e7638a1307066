package pool_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	go_ora "github.com/sijms/go-ora/v2"
	_ "modernc.org/sqlite"

	"github.com/pool/pool"
)

// openSQLite gives the examples a database that needs no server. An in-memory
// one lives in its connection, hence the max size.
func openSQLite(opts ...pool.Option) (*pool.Connector, *sql.DB) {
	c, err := pool.OpenConnector("sqlite", ":memory:", append(opts, pool.WithMaxSize(1))...)
	if err != nil {
		log.Fatal(err)
	}
	return c, sql.OpenDB(c)
}

func Example() {
	url := os.Getenv("ORACLE_DSN")
	db := sql.OpenDB(pool.NewConnector(go_ora.NewConnector(url),
		pool.WithMaxSize(10), pool.WithInitialSize(5), pool.WithIdleTimeout(5*time.Minute)))
	defer db.Close()
}

func ExampleOpenConnector() {
	dsn := os.Getenv("DATABASE_URL") // The program must import the driver, here pgx/v5/stdlib.
	connector, err := pool.OpenConnector("pgx", dsn,
		pool.WithName("orders"), pool.WithMaxSize(18), pool.WithAdaptiveSize(), pool.WithEnv("DB"))
	if err != nil {
		log.Fatal(err)
	}
	db := sql.OpenDB(connector)
	defer db.Close()
}

func ExampleConnector_WaitReady() {
	ctx := context.Background()
	startPool := func(driverName, dsn string) error {
		c, err := pool.OpenConnector(driverName, dsn, pool.WithInitialSize(5), pool.WithEnv("DB"))
		if err != nil {
			return err // An unknown driver or an invalid option.
		}
		db := sql.OpenDB(c)
		defer db.Close() // This closes the pool too.
		if err := c.WaitReady(ctx); err != nil {
			return err // A failed dial, such as a refused login.
		}
		fmt.Println(c.Stats().Idle, "idle")
		return nil
	}
	fmt.Println(startPool("sqlite", ":memory:"))
	// Output:
	// 5 idle
	// <nil>
}

func ExampleWithMaxWait() {
	ctx := context.Background()
	_, db := openSQLite(pool.WithMaxWait(0))
	defer db.Close()
	held, _ := db.Conn(ctx)
	defer held.Close()

	if err := db.PingContext(ctx); errors.Is(err, pool.ErrLimitReached) {
		fmt.Println("pool exhausted: respond with 503")
	}
	// Output: pool exhausted: respond with 503
}

func ExampleWithBorrowHook() {
	type userKey struct{}
	_, db := openSQLite(
		pool.WithConnectHook(func(ctx context.Context, s pool.Session) error {
			return s.Exec(ctx, "create temp table acting (name text)")
		}),
		pool.WithBorrowHook(func(ctx context.Context, s pool.Session) error {
			return s.Exec(ctx, "insert into acting values (?)", ctx.Value(userKey{}))
		}),
		pool.WithReturnHook(func(ctx context.Context, s pool.Session) error {
			return s.Exec(ctx, "delete from acting")
		}),
	)
	defer db.Close()

	for _, user := range []string{"ada", "bo"} {
		var acting string
		ctx := context.WithValue(context.Background(), userKey{}, user)
		err := db.QueryRowContext(ctx, "select group_concat(name) from acting").Scan(&acting)
		fmt.Println(acting, err)
	}
	// Output:
	// ada <nil>
	// bo <nil>
}

type tenantKey struct{}

func getTenant(ctx context.Context) string {
	tenant, _ := ctx.Value(tenantKey{}).(string)
	return tenant
}

func ExampleWithSessionKey() {
	bindTenant := func(ctx context.Context, s pool.Session) error {
		fmt.Println("initializing", getTenant(ctx))
		return s.Exec(ctx, "select ?", getTenant(ctx)) // On PostgreSQL, this would call set_config.
	}
	_, db := openSQLite(
		pool.WithSessionKey(getTenant),
		pool.WithBorrowHook(bindTenant),
	)
	defer db.Close()

	for _, tenant := range []string{"ada", "ada", "bo"} {
		fmt.Println(db.PingContext(context.WithValue(context.Background(), tenantKey{}, tenant)))
	}
	// Output:
	// initializing ada
	// <nil>
	// <nil>
	// initializing bo
	// <nil>
}

func ExampleWithObserver() {
	closes := pool.WithObserver(pool.Observer{
		Close: func(e pool.CloseEvent) { fmt.Println("closed", e.ConnID, e.Reason) },
	})
	_, db := openSQLite(closes)
	fmt.Println(db.Ping())
	db.Close()
	// Output:
	// <nil>
	// closed 1 pool_closed
}

func ExampleWithErrorClassifier() {
	c, db := openSQLite(pool.WithErrorClassifier(func(err error) pool.ErrorClass {
		if strings.Contains(err.Error(), "no such table") {
			return pool.ClassDead
		}
		return pool.ClassUnknown
	}))
	defer db.Close()
	_, err := db.Exec("delete from missing")
	fmt.Println(err != nil, c.Stats().Closes[pool.ClosedDead])
	// Output: true 1
}

func ExampleConnector_Holders() {
	c, db := openSQLite()
	defer db.Close()
	leakedRows, _ := db.Query("select ?", "an argument")
	defer leakedRows.Close()

	for _, holder := range c.Holders() {
		fmt.Println(holder.LastSQL, holder.OpenRows, holder.InTx)
	}
	// Output: select ? 1 false
}

func ExampleConnector_RotateConnector() {
	c := pool.NewConnector(go_ora.NewConnector(os.Getenv("ORACLE_DSN")))
	defer c.Close()
	// The existing driver holds go-ora's registered types and session parameters.
	inner, err := c.Driver().(driver.DriverContext).OpenConnector(os.Getenv("NEW_ORACLE_DSN"))
	if err == nil {
		err = c.RotateConnector(context.Background(), inner)
	}
	if err != nil {
		log.Print(err) // The pool keeps its connections and its old connector.
	}
}

func ExampleDriverConn() {
	_, db := openSQLite()
	defer db.Close()
	conn, _ := db.Conn(context.Background())
	defer conn.Close()

	err := conn.Raw(func(raw any) error {
		driverConn, err := pool.DriverConn(raw)
		if err != nil {
			return err
		}
		fmt.Printf("%T\n", driverConn) // Assert the driver's type on driverConn, not on raw.
		return nil
	})
	fmt.Println(err)
	// Output:
	// *sqlite.conn
	// <nil>
}

func ExampleRegister() {
	c, owningDB := openSQLite()
	defer owningDB.Close()

	pool.Register("pooled", c)
	db, _ := sql.Open("pooled", "")
	fmt.Println(db.Ping(), db.Close(), c.Stats().Idle)
	// Output: <nil> <nil> 1
}
