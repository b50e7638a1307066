package scenario_test

import (
	"database/sql/driver"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

type panickingValuer struct{}

func (panickingValuer) Value() (driver.Value, error) { panic("in Value") }

func TestPanicInValuerReturnsTheConnection(t *testing.T) {
	for _, interfaces := range fake.InterfaceSets {
		for _, wrapper := range []string{"", "forwards all", "hides IsValid", "hides both"} {
			runWithInterfaceSet(t, interfaces, func(f *fixture) {
				f.openUnderWrapper(wrapper, pool.WithMaxSize(1), pool.WithMaxWait(0))
				stmt, err := f.db.Prepare("select ?")
				require.NoError(f, err)
				valuer := new(panickingValuer)
				for _, arg := range []any{*valuer, &valuer} {
					for _, call := range []func(){
						func() { _, _ = f.db.Exec("update t set a = ?", arg) },
						func() { _ = f.db.QueryRow("select ?", arg) },
						func() { _, _ = stmt.Exec(arg) },
						func() { _ = stmt.QueryRow(arg) },
					} {
						require.PanicsWithValue(f, "in Value", call)
						require.Equal(f, 1, f.mustQuery(), "%s, %s", interfaces, wrapper)
					}
				}
			})
		}
	}
}

func TestPanicInValuerDuringExecKeepsTheTransaction(t *testing.T) {
	cases := map[string]string{"no wrapper": "", "hides IsValid": "hides IsValid"}
	runCases(t, cases, func(f *fixture, wrapper string) {
		f.openUnderWrapper(wrapper)
		tx, err := f.db.Begin()
		require.NoError(f, err)
		require.Panics(f, func() { _, _ = tx.Exec("update t set a = ?", panickingValuer{}) })
		assert.NoError(f, errors.Join(getError(tx.Exec("update t")), tx.Commit()))
	})
}
