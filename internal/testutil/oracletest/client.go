package oracletest

import (
	"context"
	"database/sql/driver"
	"errors"
	"net"

	go_ora "github.com/sijms/go-ora/v2"
)

// NewConnector is go_ora.NewConnector for tests that cancel calls under the race
// detector.
//
// After go-ora v2.9.0 sends a break, it sets a flag that its reader tests without
// a lock (Session.IsBreak). The flag has no other effect, and is not set if the
// write fails. So this connector's sockets deliver a break and report an error,
// which go-ora only traces.
//
// Cancelling a logon is a race too (Session.Disconnect), which tests must avoid.
func NewConnector(dsn string) driver.Connector {
	connector := go_ora.NewConnector(dsn).(*go_ora.OracleConnector)
	connector.Dialer(clientDialer{})
	return connector
}

type clientDialer struct{}

func (clientDialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	socket, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return clientSocket{socket}, nil
}

type clientSocket struct{ net.Conn }

var errBreakSent = errors.New("oracletest: the break was sent")

// Write relies on go-ora writing one whole packet at a time.
func (s clientSocket) Write(p []byte) (int, error) {
	n, err := s.Conn.Write(p)
	if err == nil && packetType(p[typeOffset]) == markerPacket && p[len(p)-1] != resetMarker {
		err = errBreakSent
	}
	return n, err
}
