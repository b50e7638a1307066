// Command quickstart is the README's first program.
package main

import (
	"database/sql"
	"fmt"
	"log"
	"os"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/pool/pool"
)

func main() {
	connector, err := pool.OpenConnector("pgx", os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	db := sql.OpenDB(connector)
	defer db.Close()

	var answer int
	if err := db.QueryRow("select 6 * $1", 7).Scan(&answer); err != nil {
		log.Print(err)
		return
	}
	fmt.Println(answer, connector.Stats().Idle) // 42 1
}
