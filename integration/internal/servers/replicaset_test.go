package servers

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestReplicaSetReplicatesPausesFreezesAndPromotes(t *testing.T) {
	for name, start := range map[string]func(*testing.T) *ReplicaSet{
		"postgres": func(t *testing.T) *ReplicaSet { return NewPostgresReplicaSet(t, 2) },
		"mysql":    func(t *testing.T) *ReplicaSet { return NewMariaDBReplicaSet(t, 2, true) },
	} {
		t.Run(name, func(t *testing.T) {
			set := start(t)
			var dbs []*sql.DB
			for index, h := range set.Hosts {
				db, err := sql.Open(h.serverType.driver, set.DSN(index))
				require.NoError(t, err)
				defer db.Close()
				dbs = append(dbs, db)
			}
			exec := func(index int, statement string) error {
				_, err := dbs[index].Exec(statement)
				return err
			}
			waitForTable := func(index int, table string) {
				hasTable := func() bool { return exec(index, "SELECT * FROM "+table) == nil }
				require.Eventually(t, hasTable, 30*time.Second, 10*time.Millisecond)
			}

			require.NoError(t, set.Hosts[2].PauseReplay())
			require.NoError(t, exec(0, "CREATE TABLE first_table (id int)"))
			waitForTable(1, "first_table")
			require.Error(t, exec(1, "INSERT INTO first_table VALUES (1)"))
			require.Error(t, exec(2, "SELECT * FROM first_table"))
			require.NoError(t, set.Hosts[2].ResumeReplay())
			waitForTable(2, "first_table")

			require.NoError(t, set.Hosts[0].Freeze())
			ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
			defer cancel()
			require.Error(t, dbs[0].PingContext(ctx))

			require.NoError(t, set.Hosts[1].Promote())
			require.NoError(t, set.Hosts[2].Follow(set.Hosts[1]))
			require.NoError(t, exec(1, "CREATE TABLE second_table (id int)"))
			waitForTable(2, "second_table")
		})
	}
}
