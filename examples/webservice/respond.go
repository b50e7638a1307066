package main

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/pool/pool"
)

const requestTimeout = 5 * time.Second

var errNotFound = errors.New("not found")

// newJSONHandler calls fetch with requestTimeout, and writes its result or the HTTP status for its error.
func newJSONHandler[T employee | []employee](fetch func(context.Context, *http.Request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
		defer cancel()
		result, err := fetch(ctx, r)
		switch {
		case err == nil:
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(result) // It fails only if the client has disconnected.
		case errors.Is(err, errNotFound):
			http.NotFound(w, r)
		case errors.Is(err, pool.ErrLimitReached):
			// The pool logs an overload once. A line for each request would flood the log.
			w.Header().Set("Retry-After", "1")
			http.Error(w, "overloaded; retry later", http.StatusServiceUnavailable)
		default:
			slog.ErrorContext(ctx, "request failed", "route", r.Pattern, "error", err)
			http.Error(w, "internal error", http.StatusInternalServerError)
		}
	}
}
