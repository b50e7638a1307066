package poolhttp_test

import (
	"log"
	"net/http"

	"github.com/pool/pool"
	"github.com/pool/pool/poolhttp"
)

var connector *pool.Connector // from pool.NewConnector

func ExampleNewReadinessHandler() {
	mux := http.NewServeMux()
	mux.Handle("GET /ready", poolhttp.NewReadinessHandler(connector))
}

func ExampleNewDebugHandler() {
	go func() {
		log.Print(http.ListenAndServe("127.0.0.1:6060", poolhttp.NewDebugHandler(connector)))
	}()
}
