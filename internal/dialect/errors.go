package dialect

import (
	"context"
	"database/sql/driver"
	"errors"
	"io"
	"net"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// Class is what an error implies for its connection or prepared statement.
type Class uint8

const (
	// Unknown is an error that no rule recognizes.
	Unknown Class = iota
	// Ordinary is a response from a healthy session, such as a constraint violation.
	Ordinary
	// Stale means that the statement fails until it is prepared again.
	Stale
	// ReadOnly is a write rejected by a read-only server, session or transaction.
	ReadOnly
	// LoginRefused is a login failure that a retry would not fix.
	LoginRefused
	// Suspect means that the connection may be dead, which a ping decides.
	Suspect
	// Dead means that the session has ended, or its protocol stream is out of sync.
	Dead
	// Mismatch is a response from a healthy session, such as an unknown column, that
	// a statement prepared before a schema change could cause.
	Mismatch
	// TooManyStatements is the server's limit on prepared statements or cursors.
	TooManyStatements
	// NameTaken means that another client of a shared session, as behind PgBouncer,
	// has prepared a statement with the same name.
	NameTaken
	// TooManySessions is the server's limit on connections.
	TooManySessions
	// Unusable is an error that a live session may keep returning although its
	// pings succeed, and that a new session may not return.
	Unusable
)

// Classify classifies a non-nil error from an open connection. A message can quote
// user data, so it is parsed only by the rules of the server that the error's type
// identifies, or else by those of d.
func (d *Dialect) Classify(err error) Class {
	switch {
	case errors.Is(err, driver.ErrBadConn):
		return Dead
	case d.Deployment == Embedded:
		return Ordinary
	}
	if class, _ := classifyByType(err); class != Unknown {
		return class
	}
	if class := classifyNetworkError(err); class != Unknown || d.classifyMessage == nil {
		return class
	}
	return d.classifyMessage(err.Error())
}

// sessionLimitPattern matches the session limits that have no code of their own. Supavisor, for one, reports
// "Max client connections reached" with the SQLSTATE of an internal error.
var sessionLimitPattern = regexp.MustCompile(`(?i)too many|max(imum)? ?(clients?|connections)|connection limit`)

// ClassifyDial classifies an error from Connect, and reports whether its server locks
// accounts. Such a message quotes no query, so every server's rules may parse it.
func (d *Dialect) ClassifyDial(err error) (class Class, locksAccounts bool) {
	message := err.Error()
	class, server := classifyByType(err)
	for index := 0; class == Unknown && index < len(servers); index++ {
		server = servers[index]
		class = server.classifyMessage(message)
	}
	locksAccounts = d.LocksAccounts || class != Unknown && server.LocksAccounts
	if class != LoginRefused && sessionLimitPattern.MatchString(message) {
		class = TooManySessions
	}
	return class, locksAccounts
}

// classifyByType returns the class and the server of an error whose type is a known driver's.
func classifyByType(err error) (Class, *Server) {
	for _, server := range servers {
		if class := server.classifyError(err); class != Unknown {
			return class, server
		}
	}
	return Unknown, nil
}

// connectionLostErrors lists concrete errors, because net.Error is too broad: any
// error with the methods Timeout and Temporary implements it, as some of SQLite's do.
var connectionLostErrors = []error{
	io.EOF, io.ErrUnexpectedEOF, io.ErrClosedPipe, net.ErrClosed, os.ErrDeadlineExceeded,
	syscall.EPIPE, syscall.ECONNRESET, syscall.ECONNABORTED, syscall.ETIMEDOUT,
}

func classifyNetworkError(err error) Class {
	if _, ok := errors.AsType[*net.OpError](err); ok {
		return Dead
	}
	switch {
	case errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded):
		return Suspect
	case slices.ContainsFunc(connectionLostErrors, func(target error) bool { return errors.Is(err, target) }):
		return Dead
	}
	return Unknown
}

// newPackageClassifier returns a classifier that applies classifyMessage to the first
// error in a chain whose type has pathPart in its import path.
func newPackageClassifier(pathPart string, classifyMessage func(string) Class) func(error) Class {
	return func(err error) Class {
		for ; err != nil; err = errors.Unwrap(err) {
			if strings.Contains(getPackagePath(reflect.TypeOf(err)), pathPart) {
				return classifyMessage(err.Error())
			}
		}
		return Unknown
	}
}

// codeTable lists a server's error codes by class. An unlisted code is Ordinary.
type codeTable map[Class][]int

func (c codeTable) classifyCode(code int) Class {
	for class, codes := range c {
		if slices.Contains(codes, code) {
			return class
		}
	}
	return Ordinary
}

// classifyMatch classifies the code that group 1 of pattern captures in message.
// It returns Unknown if pattern does not match.
func (c codeTable) classifyMatch(message string, pattern *regexp.Regexp) Class {
	match := pattern.FindStringSubmatch(message)
	if match == nil {
		return Unknown
	}
	code, _ := strconv.Atoi(match[1]) // A code that overflows is in no list.
	return c.classifyCode(code)
}
