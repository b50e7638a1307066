// Package replicas is a web service that writes notes to a PostgreSQL primary, and reads them from its replicas.
// A cookie holds the time of each user's last write, so that users always see their own notes.
//
// This command starts a primary and two replicas on loopback, and runs the service on them. It needs PostgreSQL's
// programs, such as Debian's postgresql package. It is in the integration module, which has a PostgreSQL driver.
//
//	go -C integration run ./replicas
//
// A read just after a write goes to the primary. A second later the replicas are known to have the note:
//
//	curl -c cookies -d text=first http://127.0.0.1:8080/notes
//	curl -b cookies http://127.0.0.1:8080/notes
//	sleep 1; curl -b cookies http://127.0.0.1:8080/notes
//
// The next request crashes the primary and promotes a replica. A write that is sent to the crashed host before
// the next poll fails, and the later ones go to the new primary:
//
//	curl -X POST http://127.0.0.1:8080/promote
//	sleep 1; curl -c cookies -d text=second http://127.0.0.1:8080/notes
//
// http://127.0.0.1:8080/debug/pool shows each host's role and lag.
package replicas

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/pool/pool"
	"github.com/pool/pool/poolcluster"
	"github.com/pool/pool/poolhttp"
)

const (
	// requestTimeout is long enough for a write to wait through a promotion.
	requestTimeout = 10 * time.Second
	maxNoteLength  = 1000

	createTable = `CREATE TABLE IF NOT EXISTS note (
		id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, text text NOT NULL)`
	insertNote  = `INSERT INTO note (text) VALUES ($1) RETURNING inet_server_port()`
	selectNotes = `SELECT inet_server_port(), pg_is_in_recovery(), coalesce(json_agg(text ORDER BY id DESC), '[]')
		FROM (SELECT id, text FROM note ORDER BY id DESC LIMIT 10) latest`
)

// Service has one sql.DB for all the hosts.
type Service struct {
	cluster    *poolcluster.Connector
	db         *sql.DB
	migratedAt time.Time
}

// OpenService creates the table on whichever of hosts is the primary.
func OpenService(ctx context.Context, hosts []driver.Connector) (*Service, error) {
	var members []*pool.Connector
	for i, host := range hosts {
		members = append(members, pool.NewConnector(host, pool.WithName(fmt.Sprint("host", i+1))))
	}
	cluster := poolcluster.NewConnector(members)
	db := sql.OpenDB(cluster)
	if _, err := db.ExecContext(ctx, createTable); err != nil {
		return nil, errors.Join(fmt.Errorf("creating the table: %w", err), db.Close())
	}
	return &Service{cluster: cluster, db: db, migratedAt: time.Now()}, nil
}

// Close closes the connections to every host.
func (s *Service) Close() error { return s.db.Close() }

// Register adds the service's routes to mux. The debug page shows SQL and stacks without authentication,
// so a public service would register it on another listener.
func (s *Service) Register(mux *http.ServeMux) {
	mux.HandleFunc("POST /notes", s.addNote)
	mux.HandleFunc("GET /notes", s.listNotes)
	mux.Handle("GET /ready", poolhttp.NewClusterReadinessHandler(s.cluster))
	mux.Handle("GET /debug/pool", poolhttp.NewClusterDebugHandler(s.cluster))
}

// response says which host served a request.
type response struct {
	Port      int             `json:"port"`
	IsReplica bool            `json:"isReplica"`
	Notes     json.RawMessage `json:"notes,omitempty"`
}

func (s *Service) addNote(w http.ResponseWriter, r *http.Request) {
	text := r.PostFormValue("text")
	isStorable := utf8.ValidString(text) && !strings.ContainsRune(text, 0)
	if text == "" || len(text) > maxNoteLength || !isStorable {
		message := fmt.Sprintf("text must be 1 to %d bytes of UTF-8, with no NUL", maxNoteLength)
		http.Error(w, message, http.StatusBadRequest)
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
	defer cancel()

	// A call with no mark runs on the primary.
	var result response
	err := s.db.QueryRowContext(ctx, insertNote, text).Scan(&result.Port)
	setLastWriteTime(w, time.Now()) // It must be read after the commit, which may have happened despite an error.
	writeResponse(w, result, err)
}

func (s *Service) listNotes(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
	defer cancel()

	// A replica may serve the query once it has both the table and this user's last write.
	ctx = poolcluster.ReadAfter(ctx, s.migratedAt)
	ctx = poolcluster.ReadAfter(ctx, getLastWriteTime(r))
	var result response
	err := s.db.QueryRowContext(ctx, selectNotes).Scan(&result.Port, &result.IsReplica, (*[]byte)(&result.Notes))
	writeResponse(w, result, err)
}

func writeResponse(w http.ResponseWriter, result response, err error) {
	if err != nil {
		slog.Error("request failed", "error", err)
		http.Error(w, "the database is unavailable", http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(result) // It fails only if the client has disconnected.
}
