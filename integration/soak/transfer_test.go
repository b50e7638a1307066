package soak

import (
	"context"
	"database/sql"
	"math/rand/v2"
	"time"
)

const (
	// attemptInterval limits each caller's rate, and so bounds the number of transfers.
	attemptInterval = 20 * time.Millisecond

	adjustBalance  = "UPDATE accounts SET balance = balance + ? WHERE id = ?"
	recordTransfer = "INSERT INTO transfers VALUES (?, ?, ?, ?, ?)"
)

// outcome is the result of a transfer as its caller observed it.
type outcome uint8

const (
	notAttempted outcome = iota
	failed               // before the commit
	inDoubt              // the commit returned an error
	acknowledged
)

type transfer struct {
	caller, attempt      int
	payer, payee, amount int
}

// runTransfers makes transfers until running ends, and finishes the last one.
func (b *bank) runTransfers(running context.Context, caller int, random *rand.Rand) {
	ticker := time.Tick(attemptInterval)
	for attempt := range b.outcomes[caller] {
		payer := random.IntN(accounts)
		payee := (payer + 1 + random.IntN(accounts-1)) % accounts
		b.outcomes[caller][attempt] = b.attemptTransfer(
			transfer{caller, attempt, payer, payee, 1 + random.IntN(100)}, random,
		)
		<-ticker
		if running.Err() != nil {
			return
		}
	}
}

// attemptTransfer runs tr. One attempt in 20 times out or is cancelled, while waiting or in its transaction.
func (b *bank) attemptTransfer(tr transfer, random *rand.Rand) outcome {
	timeout, cancelAfterBegin := 5*time.Second, time.Hour
	switch random.IntN(40) {
	case 0:
		timeout = randomDuration(50*time.Millisecond, random)
	case 1:
		cancelAfterBegin = randomDuration(3*time.Millisecond, random)
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()

	tx, err := b.db.BeginTx(ctx, nil)
	b.sizeMonitor.checkCount()
	if err != nil {
		return failed
	}
	defer time.AfterFunc(cancelAfterBegin, cancel).Stop()
	if err := b.executeTransfer(ctx, tx, tr); err != nil {
		_ = tx.Rollback() // assertLedgerConsistent detects an incomplete rollback.
		return failed
	}
	if err := tx.Commit(); err != nil {
		return inDoubt
	}
	return acknowledged
}

// executeTransfer locks the lower account ID first, which prevents deadlocks. It uses both a
// prepared statement and ad hoc statements.
func (b *bank) executeTransfer(ctx context.Context, tx *sql.Tx, tr transfer) error {
	change := map[int]int{tr.payer: -tr.amount, tr.payee: tr.amount}
	first, second := min(tr.payer, tr.payee), max(tr.payer, tr.payee)
	adjustStmt := tx.StmtContext(ctx, b.adjustStmt)
	defer adjustStmt.Close() // database/sql leaks it if the transaction ends with ErrBadConn.
	if _, err := adjustStmt.ExecContext(ctx, change[first], first); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, b.rebindQuery(adjustBalance), change[second], second); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, b.rebindQuery(recordTransfer), tr.caller, tr.attempt, tr.payer, tr.payee, tr.amount)
	return err
}

func randomDuration(upperBound time.Duration, random *rand.Rand) time.Duration {
	return time.Duration(random.Int64N(int64(upperBound)))
}
