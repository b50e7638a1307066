package main

import (
	"context"
	"log/slog"
	"time"

	"github.com/pool/pool"
)

// reportHeadcount is a background job that runs until ctx ends. It shares the pool
// with the requests, and pool.Background keeps jobs from holding every connection.
func (s *service) reportHeadcount(ctx context.Context) {
	ctx = pool.Background(ctx)
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(s.reportInterval):
		}
		employeeCount, err := s.countEmployees(ctx)
		switch {
		case err == nil:
			slog.Info("headcount", "employees", employeeCount)
		case ctx.Err() == nil:
			slog.Error("headcount failed", "error", err)
		}
	}
}

func (s *service) countEmployees(ctx context.Context) (employeeCount int, err error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	err = s.db.QueryRowContext(ctx, "select count(*) from EMPLOYEE").Scan(&employeeCount)
	return employeeCount, err
}
