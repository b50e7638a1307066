package main

import (
	"context"
	"database/sql"
	"errors"
	"net/http"
	"strconv"
)

type employee struct {
	ID   int64  `json:"id"`
	Name string `json:"name"`
}

func (s *service) listEmployees(ctx context.Context, _ *http.Request) ([]employee, error) {
	rows, err := s.db.QueryContext(ctx, "select ID, NAME from EMPLOYEE order by ID")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	employees := []employee{}
	for rows.Next() {
		var e employee
		if err := rows.Scan(&e.ID, &e.Name); err != nil {
			return nil, err
		}
		employees = append(employees, e)
	}
	return employees, rows.Err()
}

func (s *service) getEmployee(ctx context.Context, r *http.Request) (e employee, err error) {
	id, err := strconv.ParseInt(r.PathValue("id"), 10, 64)
	if err != nil {
		return e, errNotFound
	}
	row := s.db.QueryRowContext(ctx, "select ID, NAME from EMPLOYEE where ID = :id", sql.Named("id", id))
	err = row.Scan(&e.ID, &e.Name)
	if errors.Is(err, sql.ErrNoRows) {
		return e, errNotFound
	}
	return e, err
}
