package poolprom_test

import (
	"database/sql"
	"fmt"
	"log"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	_ "modernc.org/sqlite"

	"github.com/pool/pool"
	"github.com/pool/pool/poolprom"
)

func ExampleWithMetrics() {
	registry := prometheus.NewRegistry()
	connector, err := pool.OpenConnector("sqlite", ":memory:", pool.WithMaxSize(1),
		poolprom.WithMetrics(registry, "orders"))
	if err != nil {
		log.Fatal(err)
	}
	db := sql.OpenDB(connector)
	if err := db.Ping(); err != nil {
		log.Fatal(err)
	}

	// A service would serve promhttp.HandlerFor(registry, ...) instead.
	families, err := registry.Gather()
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	for _, family := range families {
		if name := family.GetName(); strings.HasPrefix(name, "go_sql_") && strings.HasSuffix(name, "_connections") {
			fmt.Println(name, family.GetMetric()[0].GetGauge().GetValue())
		}
	}
	// Output:
	// go_sql_idle_connections 1
	// go_sql_in_use_connections 0
	// go_sql_max_open_connections 1
	// go_sql_open_connections 1
}
