package soak

import (
	"slices"
	"testing"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// assertLedgerConsistent compares the database with the outcomes that the callers observed.
func (b *bank) assertLedgerConsistent(t *testing.T) {
	defer b.direct.Close()
	expected := slices.Repeat([]int{openingBalance}, accounts)
	recorded := make(map[[2]int]int)
	for _, tr := range b.readTransfers(t) {
		recorded[[2]int{tr.caller, tr.attempt}]++
		expected[tr.payer] -= tr.amount
		expected[tr.payee] += tr.amount
	}

	outcomeCounts := make(map[outcome]int)
	for caller, outcomes := range b.outcomes {
		for attempt, outcome := range outcomes {
			outcomeCounts[outcome]++
			if recordCount := recorded[[2]int{caller, attempt}]; !outcome.allowsRecordCount(recordCount) {
				require.Failf(
					t, "wrong ledger", "attempt %d of caller %d has outcome %d and is recorded %d times", attempt,
					caller, outcome, recordCount,
				)
			}
		}
	}
	t.Logf(
		"%d transfers acknowledged, %d failed, %d in doubt; %d recorded", outcomeCounts[acknowledged],
		outcomeCounts[failed], outcomeCounts[inDoubt], len(recorded),
	)
	assert.Greater(
		t, outcomeCounts[acknowledged], outcomeCounts[failed]+outcomeCounts[inDoubt], "most transfers succeed",
	)

	balances, total := b.readBalances(t), 0
	for _, balance := range balances {
		total += balance
	}
	assert.Equal(t, accounts*openingBalance, total, "the total is conserved")
	assert.Equal(t, expected, balances, "each balance follows from the recorded transfers")
}

func (o outcome) allowsRecordCount(timesRecorded int) bool {
	if timesRecorded == 0 {
		return o != acknowledged
	}
	return timesRecorded == 1 && (o == acknowledged || o == inDoubt)
}

func (b *bank) readTransfers(t *testing.T) (all []transfer) {
	rows, err := b.direct.Query("SELECT caller, attempt, payer, payee, amount FROM transfers")
	require.NoError(t, err)
	defer rows.Close()
	for rows.Next() {
		var tr transfer
		require.NoError(t, rows.Scan(&tr.caller, &tr.attempt, &tr.payer, &tr.payee, &tr.amount))
		all = append(all, tr)
	}
	require.NoError(t, rows.Err())
	return all
}

func (b *bank) readBalances(t *testing.T) (all []int) {
	require.NoError(t, sqlx.NewDb(b.direct, b.name).Select(&all, "SELECT balance FROM accounts ORDER BY id"))
	return all
}
