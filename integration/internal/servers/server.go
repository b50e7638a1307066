package servers

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	adminPassword = "throwaway"
	startTimeout  = time.Minute
)

// Login holds the fields of a DSN. An empty field selects the server's address, its
// administrator or its default database.
type Login struct {
	Addr     string
	User     string
	Password string
	Database string
}

// serverType holds the settings that differ between the server programs.
type serverType struct {
	program        string
	debianPackage  string
	driver         string
	adminUser      string
	database       string
	formatDSN      func(Login) string
	shutdownSignal syscall.Signal                     // ends the sessions and leaves the data consistent for a restart
	abortSignal    syscall.Signal                     // exits immediately
	createDatabase func(s *Server, name string) error // nil if the driver accepts CREATE DATABASE
	dialect
}

// Server is one server of any type. Start, Stop and Close must not be called concurrently.
type Server struct {
	serverType    serverType
	dataDir       dataDir
	port          string
	program       string
	args          []string
	admin         *sql.DB
	running       *process // nil while stopped
	databaseCount atomic.Int64
}

// launchServer starts a new server. prepare initializes its dataDir and returns its arguments.
func launchServer(k serverType, prepare func(*Server) ([]string, error)) (*Server, error) {
	s := &Server{serverType: k}
	var err error
	if s.program, err = findProgram(k.program, k.debianPackage); err != nil {
		return nil, err
	}
	if s.port, err = findFreePort(); err != nil {
		return nil, err
	}
	if s.admin, err = sql.Open(k.driver, s.DSN()); err != nil {
		return nil, err
	}
	s.admin.SetMaxIdleConns(0)
	if s.dataDir, err = newDataDir(k.program); err == nil {
		s.args, err = prepare(s)
	}
	if err == nil {
		err = s.Start()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Addr returns the server's host:port.
func (s *Server) Addr() string { return net.JoinHostPort(loopback, s.port) }

// DSN logs in to the default database as the administrator.
func (s *Server) DSN() string { return s.DSNFor(Login{}) }

// DSNVia is DSN through the proxy at addr.
func (s *Server) DSNVia(addr string) string { return s.DSNFor(Login{Addr: addr}) }

// DSNFor is DSN with the fields of login that are set.
func (s *Server) DSNFor(login Login) string {
	return s.serverType.formatDSN(Login{
		Addr:     cmp.Or(login.Addr, s.Addr()),
		User:     cmp.Or(login.User, s.serverType.adminUser),
		Password: cmp.Or(login.Password, adminPassword),
		Database: cmp.Or(login.Database, s.serverType.database),
	})
}

// Admin returns the administrator's handle on the default database. It keeps
// no session open between calls, and is closed with the server.
func (s *Server) Admin() *sql.DB { return s.admin }

// CreateDatabase makes an empty database and returns its name.
func (s *Server) CreateDatabase() (string, error) {
	name := fmt.Sprintf("db%d", s.databaseCount.Add(1))
	if create := s.serverType.createDatabase; create != nil {
		return name, create(s, name)
	}
	_, err := s.admin.Exec("CREATE DATABASE " + name)
	return name, err
}

// Start starts a stopped server on the same port, and waits until a ping succeeds.
func (s *Server) Start() error {
	logPath := s.dataDir.joinPath("log")
	running, err := startProcess(s.dataDir.newCommand(s.program, s.args...), logPath, s.serverType.abortSignal)
	if err != nil {
		return err
	}
	s.running = running
	if err := s.waitUntilReady(); err != nil {
		log, _ := os.ReadFile(logPath)
		return fmt.Errorf("%s did not start: %w\n%s", s.serverType.program, err, log)
	}
	return nil
}

func (s *Server) waitUntilReady() error {
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	for {
		err := s.admin.PingContext(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-s.running.exited:
			return err
		case <-ctx.Done():
			return err
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// Stop shuts the server down, ending its sessions, and keeps its data.
func (s *Server) Stop() { s.stopWithSignal(s.serverType.shutdownSignal) }

// Close ends the server and removes its files.
func (s *Server) Close() {
	_ = s.admin.Close()
	s.stopWithSignal(s.serverType.abortSignal)
	s.dataDir.remove()
}

func (s *Server) stopWithSignal(signal syscall.Signal) {
	if s.running != nil {
		s.running.stopWithSignal(signal)
		s.running = nil
	}
}
