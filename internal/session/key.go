package session

import (
	"context"
	"database/sql/driver"
	"errors"

	"github.com/pool/pool/internal/caller"
)

// A borrow has one session key, and every call's key is compared with it. That needs no knowledge of the
// wrapper above the pool, provided that the wrapper passes on its caller's context.

var (
	errHookNeedsKey = errors.New("pool: WithBorrowHook needs WithSessionKey unless sql.DB calls the pool directly: " +
		"a wrapper can hide a change of caller, which would then run with the previous caller's settings")
	errNoContext = errors.New("pool: the call was not sent: it reached the pool without a context, so its session " +
		"key is unknown; use the methods that take a context, and a wrapper that forwards them and ResetSession")
	errOtherKeyInTx = errors.New("pool: the call was not sent: its session key differs from its transaction's; " +
		"use one transaction for each key")
	errOtherKeyWithRows = errors.New("pool: the call was not sent: its session key differs from that of the rows " +
		"that are open on its connection; close them first")
	errOtherKeyWithState = errors.New("pool: the call was not sent: its session key differs from that of earlier " +
		"calls, which left session state on its connection; use one sql.Conn for each key")
	errEmptyKey = errors.New("pool: the call was not sent: its context has no session key, but its connection was " +
		"borrowed with one; under a wrapper, pass the caller's context to every call")
	errConnContextLost = errors.New("pool: this sql.Conn waited under SetMaxOpenConns, which hides the context " +
		"given to DB.Conn, and the context of its first call lacks the session key or the values that the borrow " +
		"hooks read; pass the caller's context to this call, or replace SetMaxOpenConns with WithMaxSize")
)

// retryableError is a refusal that matches driver.ErrBadConn, so that sql.DB retries on another handle.
type retryableError struct{ error }

func (retryableError) Unwrap() error { return driver.ErrBadConn }

// refuse returns the error for a call that conflicts with the borrow. Under a wrapper the call may be
// from a new caller, whom another handle can serve.
func (h *Handle) refuse(cause error) error {
	if h.isDirect {
		return cause
	}
	h.isReleased = true
	return retryableError{cause}
}

// checkBorrower returns an error if the pool cannot keep the borrower with ctx apart from other callers.
func (h *Handle) checkBorrower(ctx context.Context) error {
	if !h.isDirect && h.shared.hasKeylessHooks() {
		return errHookNeedsKey
	}
	return h.shared.refuseLoginInContext(ctx)
}

// matchKey accepts the call with ctx, starts a new borrow for its session key, or refuses it.
func (h *Handle) matchKey(ctx context.Context) error {
	s := h.session
	if s.shared.Key == nil || ctx == sameCaller {
		return nil
	}
	key := s.shared.Key(ctx)
	inTx := s.isInTx()
	switch {
	case key == "" && (inTx || h.isDirect): // The caller has not changed.
		return nil
	case ctx == noContext:
		return errNoContext
	case key == s.key:
		return nil
	case key == "":
		return h.refuse(errEmptyKey)
	case inTx:
		return errOtherKeyInTx
	case len(s.borrow.rows) > 0:
		return h.refuse(errOtherKeyWithRows)
	case s.borrow.leftState:
		return h.refuse(errOtherKeyWithState)
	}
	if h.lastCaller == dbCaller {
		h.endBorrowForNewCaller() // A cluster then chooses again, while a sql.Conn stays on its member.
	} else {
		h.returnSession()
	}
	err := h.borrowSession(ctx)
	if err == nil {
		return h.matchMember(ctx) // A failover may have happened during the wait.
	}
	if h.isDirect || h.lastCaller == connCaller {
		h.borrowContext = ctx // A later call of this sql.Conn belongs to the new key, even if it has none.
	}
	return err
}

// borrowAtCall borrows for a handle that has no session when the call with ctx arrives.
func (h *Handle) borrowAtCall(ctx context.Context) error {
	var err error
	switch {
	case h.borrowContext == nil && h.isFromOpener && ctx != noContext:
		err = h.borrowForQueuedCaller(ctx)
	case h.borrowContext == nil || h.hasOtherKey(ctx):
		err = h.borrowSession(ctx)
	case h.lastCaller != dbCaller: // A sql.Conn belongs to the context given to sql.DB.Conn.
		err = h.borrowSession(withValuesOf(ctx, h.borrowContext))
	case ctx == noContext || ctx == context.Background(): // The wrapper has dropped the caller's deadline.
		err = h.borrowSession(h.borrowContext)
	default:
		err = h.borrowSession(ctx)
	}
	if err == nil {
		h.borrowContext = nil
		h.isFromOpener = false
	}
	return err
}

// hasOtherKey reports whether ctx has a session key, and h.borrowContext has a different one.
func (h *Handle) hasOtherKey(ctx context.Context) bool {
	if h.shared == nil {
		return false
	}
	key := h.shared.GetKey(ctx)
	return key != "" && key != h.shared.GetKey(h.borrowContext)
}

// borrowForQueuedCaller borrows for a handle from sql.DB's opener, which never
// sees the context of the caller that waited. The call's context is that context,
// except on a sql.Conn, where running without the tenant would give wrong results.
func (h *Handle) borrowForQueuedCaller(ctx context.Context) error {
	counter := &lookupCounter{Context: ctx}
	if err := h.borrowSession(counter); err != nil {
		return err
	}
	lacksValues := h.session.key == ""
	if h.shared.Key == nil {
		lacksValues = counter.misses.Load() > 0 && counter.hits.Load() == 0
	}
	if lacksValues && len(h.shared.BorrowHooks) > 0 && caller.DetectCallSite().IsOnConn() {
		h.returnSession()
		return errConnContextLost
	}
	return nil
}
