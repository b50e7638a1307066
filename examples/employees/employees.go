package main

import (
	"context"
	"database/sql"
)

// This file uses only database/sql: queries need no change to run on the pool.

type employee struct {
	id   int64
	name string
}

func listEmployees(ctx context.Context, query *sql.Stmt) ([]employee, error) {
	rows, err := query.QueryContext(ctx)
	if err != nil {
		return nil, err
	}
	defer rows.Close() // The connection stays active until rows is closed.

	var employees []employee
	for rows.Next() {
		var e employee
		if err := rows.Scan(&e.id, &e.name); err != nil {
			return nil, err
		}
		employees = append(employees, e)
	}
	return employees, rows.Err()
}

// createEmployees fails if the table exists, so it never adds to real data.
func createEmployees(ctx context.Context, db *sql.DB) error {
	_, err := db.ExecContext(ctx, "create table EMPLOYEE (ID integer primary key, NAME varchar(100) not null)")
	if err != nil {
		return err
	}
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // It does nothing after Commit.

	for i, name := range []string{"Ada Lovelace", "Grace Hopper", "Edgar Codd", "Jim Gray"} {
		_, err := tx.ExecContext(ctx, "insert into EMPLOYEE (ID, NAME) values (:id, :name)",
			sql.Named("id", i+1), sql.Named("name", name))
		if err != nil {
			return err
		}
	}
	return tx.Commit()
}
