package poolhttp_test

import (
	"log"
	"net/http"

	"github.com/pool/pool"
	"github.com/pool/pool/poolcluster"
	"github.com/pool/pool/poolhttp"
)

var (
	connector *pool.Connector        // from pool.NewConnector
	cluster   *poolcluster.Connector // from poolcluster.NewConnector
)

func ExampleNewReadinessHandler() {
	mux := http.NewServeMux()
	mux.Handle("GET /ready", poolhttp.NewReadinessHandler(connector))
}

func ExampleNewDebugHandler() {
	go func() {
		log.Print(http.ListenAndServe("127.0.0.1:6060", poolhttp.NewDebugHandler(connector)))
	}()
}

func ExampleNewClusterReadinessHandler() {
	mux := http.NewServeMux()
	mux.Handle("GET /ready", poolhttp.NewClusterReadinessHandler(cluster))
}

func ExampleNewClusterDebugHandler() {
	go func() {
		log.Print(http.ListenAndServe("127.0.0.1:6060", poolhttp.NewClusterDebugHandler(cluster)))
	}()
}
