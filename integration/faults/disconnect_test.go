package faults

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool/integration/internal/servers"
)

// marker appears in the reply to the INSERT, at which the proxy disconnects.
const marker = "applied"

// createMarkers returns the format of a statement that inserts a marker and returns it.
func createMarkers(t *testing.T, server *servers.Server, db client) string {
	db.mustExec(t, "CREATE TABLE markers (marker text)")
	if !server.IsMySQL() {
		return "INSERT INTO markers VALUES (%s) RETURNING marker"
	}
	db.mustExec(t, "CREATE PROCEDURE insert_marker(m text) BEGIN INSERT INTO markers VALUES (m); SELECT m; END")
	return "CALL insert_marker(%s)"
}

// insertForm is a way to send an INSERT.
type insertForm struct {
	name   string
	insert func(ctx context.Context, db client, withPlaceholder string) error
}

var insertForms = []insertForm{
	{"Exec", func(ctx context.Context, db client, query string) error {
		literal := "'" + marker + "'"
		return db.newExecWork(strings.NewReplacer("?", literal, "$1", literal).Replace(query))(ctx)
	}},
	{"Exec with an argument", func(ctx context.Context, db client, query string) error {
		_, err := db.ExecContext(ctx, query, marker)
		return err
	}},
	{"QueryRow", func(ctx context.Context, db client, query string) error {
		return db.QueryRowContext(ctx, query, marker).Scan(new(string))
	}},
	{"Prepare", func(ctx context.Context, db client, query string) error {
		stmt, err := db.PrepareContext(ctx, query)
		if err != nil {
			return err
		}
		defer stmt.Close()
		_, err = stmt.ExecContext(ctx, marker)
		return err
	}},
}

func TestLostReplyExecutesInsertNoMoreOftenThanBaseline(t *testing.T) {
	t.Parallel()
	runConcurrentSubtests(t, allDrivers, func(t *testing.T, d sqlDriver) {
		server := d.getSharedServer(t)
		proxy := servers.NewProxy(t, server.Addr())
		login := server.NewLogin(t)
		direct := d.openBaseline(t, server.DSNFor(login), 1)
		insertMarker := createMarkers(t, server, direct)
		login.Addr = proxy.Addr()

		for _, form := range insertForms {
			t.Run(form.name, func(t *testing.T) {
				insertThrough := func(db client) (int64, error) {
					direct.mustExec(t, "DELETE FROM markers")
					db.warmConns(t, 3)
					proxy.DisconnectAtReply(marker)
					err := form.insert(t.Context(), db, fmt.Sprintf(insertMarker, d.placeholder))
					return queryInt(t, direct, "SELECT count(*) FROM markers"), err
				}
				baselineRuns, baselineErr := insertThrough(d.openBaseline(t, server.DSNFor(login), 3))
				db := d.openPool(t, server.DSNFor(login), 3)
				runs, err := insertThrough(db)

				t.Logf("sql.DB: %d runs, error %v; pool: %d runs, error %v", baselineRuns, baselineErr, runs, err)
				require.True(t, err != nil || runs > 1, "the proxy disconnected")
				require.Positive(t, runs, "the INSERT was applied")
				assert.LessOrEqual(t, runs, baselineRuns)
				assert.Equal(t, baselineErr, err)
				assert.NoError(t, runCall(t, testTimeout, db.selectOne).err)
			})
		}
	})
}
