package main

import (
	"context"
	"log/slog"
	"os"
	"time"
)

const rotationTimeout = 30 * time.Second

// rotateOnSignal switches the pool to the DSN in s.dsnFile at each signal, until ctx ends.
func (s *service) rotateOnSignal(ctx context.Context, signals <-chan os.Signal) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-signals:
		}
		if err := s.rotateCredentials(ctx); err != nil {
			slog.Error("cannot use -dsn-file; still using the previous DSN", "file", s.dsnFile, "error", err)
		}
	}
}

// rotateCredentials changes nothing unless a connection with the new DSN succeeds.
func (s *service) rotateCredentials(ctx context.Context) error {
	inner, err := loadOracleConnector(s.dsnFile)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, rotationTimeout)
	defer cancel()
	return s.connector.RotateConnector(ctx, inner)
}
