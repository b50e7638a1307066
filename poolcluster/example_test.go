package poolcluster_test

import (
	"context"
	"database/sql"
	"log"
	"os"
	"time"

	"github.com/pool/pool"
	"github.com/pool/pool/poolcluster"
)

func ExampleNewConnector() {
	ctx := context.Background()
	var members []*pool.Connector
	for _, name := range []string{"db1", "db2", "db3"} {
		member, err := pool.OpenConnector("pgx", os.Getenv("DATABASE_URL_"+name), pool.WithName(name))
		if err != nil {
			log.Fatal(err)
		}
		members = append(members, member)
	}
	cluster := poolcluster.NewConnector(members)
	db := sql.OpenDB(cluster)
	defer db.Close()

	if err := cluster.WaitReady(ctx); err != nil {
		log.Print(err)
	}
}

func placeOrder(ctx context.Context, db *sql.DB, userID int) (orderCount int, err error) {
	_, err = db.ExecContext(ctx, "INSERT INTO orders (user_id) VALUES ($1)", userID)
	if err != nil {
		return 0, err
	}
	wroteAt := time.Now() // After the commit has returned.

	readCtx := poolcluster.ReadAfter(ctx, wroteAt)
	err = db.QueryRowContext(readCtx, "SELECT count(*) FROM orders WHERE user_id = $1", userID).Scan(&orderCount)
	return orderCount, err
}

func ExampleReadAfter() {
	var members []*pool.Connector // as in the example of NewConnector
	db := sql.OpenDB(poolcluster.NewConnector(members))
	defer db.Close()
	log.Print(placeOrder(context.Background(), db, 7))
}
