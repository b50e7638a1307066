// Package session owns one of a driver's connections: the calls that a Handle
// makes on it, its statements, rows and transactions, its hooks, and what its
// errors show about its health. It has no access to the pool's mutex or waiters.
//
// A Session has one owner at a time: a borrower through a Handle, a background
// task or, while it is idle, the pool. Only its Activity may be read by others.
package session

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/pool/pool/internal/clock"
	"github.com/pool/pool/internal/dialect"
	"github.com/pool/pool/internal/drivercall"
	"github.com/pool/pool/internal/logging"
	"github.com/pool/pool/internal/sqltext"
	"github.com/pool/pool/internal/stmtcache"
)

// closeStmtsTimeLimit bounds the time that Close spends on statements, which
// would otherwise be a round trip for each. The server frees the rest with the session.
const closeStmtsTimeLimit = 50 * time.Millisecond

// DialectCacheSize as Config.StatementCache selects the database's default size.
const DialectCacheSize = -1

// Pool is the only way back from this package to the pool.
type Pool interface {
	// Borrow returns a session on which BeginBorrow has succeeded.
	Borrow(ctx context.Context) (*Session, error)
	// Return ends the borrow of s.
	Return(s *Session)
	// CleanUpIdleConns has the idle sessions close their stale statements, and waits for that until ctx ends.
	CleanUpIdleConns(ctx context.Context)
	// IsDueToReturn reports whether s, which is borrowed, would be closed if it were returned now or, with
	// canYield, is needed by a caller that has waited for long.
	IsDueToReturn(s *Session, canYield bool) bool
	// HasRawTxOfOtherKey reports whether a session with another session key than key awaits the next call
	// of its raw transaction.
	HasRawTxOfOtherKey(key string) bool
}

// Config holds the options that apply to sessions.
type Config struct {
	StatementCache int // or DialectCacheSize
	AutoPrepare    bool
	CheckQuery     string // if not empty, it replaces the driver's Ping in checks

	ConnectHooks, BorrowHooks, ReturnHooks []Hook
	Key                                    func(context.Context) string
	Classifiers                            []func(error) dialect.Class
	CleanUpTimeout                         time.Duration
}

// Shared is what the sessions of one pool have in common. It is safe for concurrent use.
type Shared struct {
	Config
	Clock clock.Clock
	Log   *logging.Logger
	Pool  Pool

	// LastBorrowSeq is the sequence number of the pool's latest borrow. The first is 1.
	LastBorrowSeq atomic.Int64

	deadConnCount     atomic.Uint64
	openedConnCount   atomic.Uint64
	faults            atomic.Pointer[chan<- struct{}] // see SetFaultChannel
	hasLostRawTx      atomic.Bool                     // see RecordLostRawTx
	hasStmts          atomic.Bool
	isRetentionLogged atomic.Bool
	loginKeys         atomic.Pointer[[]any] // see refuseLoginInContext
	queries           stmtcache.QueryRegistry
	effects           sqltext.EffectCache
}

// HasStmts reports whether the application has ever called sql.DB.Prepare.
func (s *Shared) HasStmts() bool { return s.hasStmts.Load() }

// DeadConnCount returns how many connections have been found dead.
func (s *Shared) DeadConnCount() uint64 { return s.deadConnCount.Load() }

// MarkAllSuspect counts a dead connection. The others may have died of the same
// cause, so each needs a round trip before it is trusted again.
func (s *Shared) MarkAllSuspect() {
	s.deadConnCount.Add(1)
	s.signalFault()
}

// Session is one driver connection and what is known about it.
type Session struct {
	shared  *Shared
	conn    driver.Conn // nil unless it is open
	dialect *dialect.Dialect
	caps    capabilities
	number  uint64 // see GetNumber

	health            health
	closeReason       CloseReason
	wasCancelled      bool          // the context of its last call ended, which may have killed it
	isUnusable        bool          // see markUnusable
	keepUnusableUntil clock.Instant // isUnusable does not close it before this time
	healthGeneration  uint64        // Shared.deadConnCount at its last round trip
	hookErr           error

	key               string // the session key that the borrow hooks last ran for
	keyState          keyState
	needsFirstReset   bool  // ResetSession runs the application's code, and has not succeeded yet
	stateSeq          int64 // see GetStateSeq
	isAutocommitOff   bool  // by a SET, so that each write begins a raw transaction
	isReadOnlySession bool  // the session has asked the server to refuse writes
	isReadOnlyTx      bool  // the same, for its current or next transaction
	rawTx             rawTxState

	hasConnectStatements bool // see Handle.checkConnectStatements

	stmts  stmtcache.Cache
	borrow borrowState

	Activity Activity
	// Owner is the pool's record of this session, whose type this package cannot import.
	Owner any
}

// capabilities records which optional interfaces a connection has.
type capabilities struct {
	canPing, canReset, canValidate bool
	canExec, canQuery              bool // without preparing
	isDetected                     bool // no opaque wrapper answers in place of the driver
	takesContexts                  bool
}

// Open dials through connector and runs the connect hooks. driverDialect applies
// unless the connection's type reveals the driver. If a hook fails, the session is
// open and must be closed.
func (s *Session) Open(
	ctx context.Context, shared *Shared, connector driver.Connector, driverDialect *dialect.Dialect,
) error {
	s.shared = shared
	s.dialect = driverDialect
	s.stmts = stmtcache.New(0, &shared.queries)
	err := shared.Log.CallWithRecover("the driver's Connect", func() error { return s.connect(ctx, connector) })
	if err != nil {
		return err
	}
	s.caps.canExec = drivercall.CanExec(s.conn)
	s.caps.canQuery = drivercall.CanQuery(s.conn)
	s.caps.takesContexts = drivercall.TakesContexts(s.conn)
	_, s.caps.canPing = s.conn.(driver.Pinger)
	_, s.caps.canReset = s.conn.(driver.SessionResetter)
	_, s.caps.canValidate = s.conn.(driver.Validator)
	// Under database/sql the first borrower's context would have reached Connect.
	s.needsFirstReset = s.caps.canReset && s.dialect.ResetRunsUserCode
	s.stmts = stmtcache.New(s.getCacheSize(), &shared.queries)
	s.stmts.CanGrow = shared.StatementCache == DialectCacheSize && s.dialect.StatementCache == 0
	s.stmts.UnlimitedColdEntries = s.dialect.CountsPrepares

	if err := s.runHooks(ctx, "connect", shared.ConnectHooks); err != nil {
		return err
	}
	s.recordContextResult(ctx, nil)
	s.healthGeneration = shared.deadConnCount.Load()
	s.keepUnusableUntil = shared.Clock.Now().Add(unusableGracePeriod)
	s.clearBorrowState()
	return nil
}

func (s *Session) connect(ctx context.Context, connector driver.Connector) error {
	dial := &dialContext{Context: ctx}
	conn, err := connector.Connect(dial)
	switch {
	case err != nil:
		return err
	case conn == nil:
		return errors.New("pool: the driver returned neither a connection nor an error")
	}
	s.conn = conn
	s.number = s.shared.openedConnCount.Add(1)
	if dialect.GetInnermostType(conn).Implements(reflect.TypeFor[handleEmbedder]()) {
		return ErrNestedPool // A wrapper between the two pools has dropped the dial's context.
	}
	detected := dialect.DetectFromConn(conn)
	s.dialect = cmp.Or(detected, s.dialect)
	s.caps.isDetected = detected != nil
	s.recordLoginKeys(dial)
	return nil
}

func (s *Session) getCacheSize() int {
	switch size := s.shared.StatementCache; {
	case s.dialect.PrepareOpensBatch:
		return 0
	case size != DialectCacheSize:
		return size
	}
	return cmp.Or(s.dialect.StatementCache, stmtcache.DefaultCapacity)
}

// IsOpen reports whether there is a connection to close.
func (s *Session) IsOpen() bool { return s.conn != nil }

// Dialect returns the rules for the session's driver.
func (s *Session) Dialect() *dialect.Dialect { return s.dialect }

// Close closes the driver's connection. It closes rows and statements first,
// because SQLite keeps its locks for as long as a statement exists. It ignores
// their errors, which are to be expected on a dead connection.
func (s *Session) Close() error {
	conn, log := s.conn, s.shared.Log
	s.conn = nil
	for _, rows := range s.borrow.rows {
		_ = log.CallWithRecover("closing rows", rows.inner.Close)
	}
	s.stmts.InvalidateAll()
	s.returnStmtsToCache(0)
	s.stmts.EvictExpired(0)
	for deadline := s.shared.Clock.Now().Add(closeStmtsTimeLimit); s.stmts.CountPendingClose() > 0; {
		if s.dialect.Deployment == dialect.Networked && s.shared.Clock.Now() > deadline {
			s.stmts.DiscardOnePending()
		} else {
			_ = log.CallWithRecover("closing a statement", s.stmts.CloseOnePending)
		}
	}
	return log.CallWithRecover("closing a connection", conn.Close)
}
