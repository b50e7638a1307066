package poolotel_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	_ "modernc.org/sqlite"

	"github.com/pool/pool"
	"github.com/pool/pool/poolotel"
)

func ExampleWithMetrics() {
	reader := sdkmetric.NewManualReader() // A service would use an exporter.
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))

	connector, err := pool.OpenConnector("sqlite", ":memory:", pool.WithMaxSize(1),
		poolotel.WithMetrics(provider, "orders", attribute.String("db.system.name", "sqlite")))
	if err != nil {
		log.Fatal(err)
	}
	db := sql.OpenDB(connector)
	if err := db.Ping(); err != nil {
		log.Fatal(err)
	}

	var collected metricdata.ResourceMetrics
	if err := reader.Collect(context.Background(), &collected); err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	for _, m := range collected.ScopeMetrics[0].Metrics {
		fmt.Println(m.Name)
	}
	// Unordered output:
	// db.client.connection.count
	// db.client.connection.limit
	// db.client.connection.idle.max
	// db.client.connection.idle.min
	// db.client.connection.pending_requests
	// db.client.connection.timeouts
	// db.client.connection.wait_time
	// db.client.connection.use_time
	// db.client.connection.create_time
	// sql.pool.size.limit
	// sql.pool.background.limit
	// sql.pool.background.active
	// sql.pool.background.waiting
	// sql.pool.active.peak
	// sql.pool.oldest_holder_age
	// sql.pool.session_key.hits
	// sql.pool.session_key.switches
	// sql.pool.rotation.failures
	// sql.pool.rotation.failing
}
