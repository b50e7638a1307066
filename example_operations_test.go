package pool_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/pool/pool"
)

func ExampleConnector_CheckHealth() {
	c, db := openSQLite(pool.WithCheckQuery("select 1"))
	defer db.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	fmt.Println(c.CheckHealth(ctx))
	// Output: <nil>
}

func ExampleConnector_RotateDSN() {
	c, db := openSQLite()
	defer db.Close()
	ctx, newDSN := context.Background(), ":memory:"
	if err := c.RotateDSN(ctx, newDSN); err != nil {
		log.Print(err) // The pool keeps its connections and its old DSN.
	}
	fmt.Println(db.PingContext(ctx))
	// Output: <nil>
}
