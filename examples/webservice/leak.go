package main

import (
	"cmp"
	"context"
	"net/http"
	"time"
)

// getFirstEmployee has a deliberate bug, to demonstrate the debug page and the
// alerts: it returns without rows.Close, so the connection stays active.
func (s *service) getFirstEmployee(ctx context.Context, _ *http.Request) (e employee, err error) {
	// database/sql closes Rows when their context ends, which would end the leak with the request.
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	time.AfterFunc(s.leakDuration, cancel)

	rows, err := s.db.QueryContext(ctx, "select ID, NAME from EMPLOYEE where ID > 0 order by NAME")
	if err != nil {
		return e, err
	}
	if !rows.Next() {
		return e, cmp.Or(rows.Err(), errNotFound)
	}
	err = rows.Scan(&e.ID, &e.Name)
	return e, err
}
