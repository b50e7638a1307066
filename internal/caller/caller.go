// Package caller detects from the stack which part of database/sql is calling,
// which the driver interfaces do not reveal. All stack inspection is in this
// file, and the tests fail if a Go release renames a frame that it relies on.
package caller

import (
	"fmt"
	"iter"
	"path"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
)

// CallSite is the part of database/sql that a stack frame belongs to.
type CallSite uint8

const (
	// Unknown means that no frame of database/sql is on the stack: the caller
	// uses the driver interfaces directly, or is a wrapper on its own goroutine.
	Unknown CallSite = iota
	// DBConnect is sql.DB obtaining a connection on the goroutine of the caller that needs it.
	DBConnect
	// Opener is sql.DB connecting in the background for a caller that SetMaxOpenConns has queued.
	Opener
	// Release is sql.DB releasing a connection after its use.
	Release
	// DB is Exec, Query, Begin or Ping on a sql.DB.
	DB
	// DBPing is never detected. It stands for DB during the driver's Ping.
	DBPing
	// DBPrepare is Prepare on a sql.DB.
	DBPrepare
	// Reprepare is an open sql.Stmt being prepared on a connection that is new to it.
	Reprepare
	// Stmt is an execution of a sql.Stmt, which either sql.DB or a sql.Conn may have prepared.
	Stmt
	// Conn is a call on a sql.Conn.
	Conn
	// Tx is a call on a sql.Tx.
	Tx

	// The remaining sites are frames that the nearest-site search skips.
	dbClose
	connDiscard
	txBegin
	execWithDeferredRelease
)

// IsOnDB reports whether the call is on a sql.DB, so that its caller has not reserved a connection.
func (s CallSite) IsOnDB() bool { return DB <= s && s <= Reprepare }

// IsOnConn reports whether the call is on a sql.Conn or a sql.Tx.
func (s CallSite) IsOnConn() bool { return s == Conn || s == Tx }

func (s CallSite) isPublic() bool { return s != Unknown && s < dbClose }

// sitesByName maps methods of database/sql, and then whole receiver types, to their sites.
var sitesByName = map[string]CallSite{
	"(*DB).conn":              DBConnect,
	"(*DB).openNewConnection": Opener,
	"(*DB).putConn":           Release,
	"(*DB).exec":              DB,
	"(*DB).query":             DB,
	"(*DB).begin":             DB,
	"(*DB).PingContext":       DB,
	"(*DB).prepare":           DBPrepare,
	"(*DB).Close":             dbClose,
	"(*DB).beginDC":           txBegin,
	"(*DB).execDC":            execWithDeferredRelease,

	"(*Stmt).prepareOnConnLocked":           Reprepare,
	"(*Conn).closemuRUnlockCondReleaseConn": connDiscard,

	"(*Stmt)": Stmt,
	"(*Conn)": Conn,
	"(*Tx)":   Tx,
}

func classifyFunction(function string) CallSite {
	method, ok := strings.CutPrefix(function, "database/sql.")
	if !ok {
		return Unknown
	}
	if site, ok := sitesByName[method]; ok {
		return site
	}
	receiver, _, _ := strings.Cut(method, ".")
	return sitesByName[receiver]
}

// siteCache maps program counters to sites, each entry being pc<<8 | site. A
// collision only causes another lookup.
var siteCache [4096]atomic.Uint64

func classifyFrame(pc uintptr) CallSite {
	const siteBits = 8
	slot := &siteCache[pc%uintptr(len(siteCache))]
	entry := slot.Load()
	if entry>>siteBits != uint64(pc) {
		entry = uint64(pc)<<siteBits | uint64(classifyFunction(runtime.FuncForPC(pc-1).Name()))
		slot.Store(entry)
	}
	return CallSite(entry)
}

// Stack holds program counters, innermost first.
type Stack [48]uintptr

// Record returns up to depth frames, starting at the caller of the function
// that calls it. It is small enough to inline, which saves unwinding one frame.
func (s *Stack) Record(depth int) []uintptr { return s[:runtime.Callers(3, s[:depth])] }

// iterateFrames yields the whole stack, however deep. The frame of interest is
// usually near the top, so it unwinds a few frames first.
func iterateFrames() iter.Seq[uintptr] {
	return func(yield func(uintptr) bool) {
		var nearFrames [14]uintptr
		for buffer, skip := nearFrames[:], 2; ; buffer = make([]uintptr, 4*len(buffer)) {
			count := runtime.Callers(skip, buffer)
			for _, pc := range buffer[:count] {
				if !yield(pc) {
					return
				}
			}
			if count < len(buffer) {
				return
			}
			skip += count
		}
	}
}

// Connect describes the caller of a Connect method.
type Connect struct {
	// Site is the nearest site: DBConnect or Opener if sql.DB is connecting.
	Site CallSite
	// IsDirect is set if that site called Connect itself, with no wrapper in between.
	IsDirect bool
	// Purpose is the site that made a direct DBConnect. It is Unknown for sql.DB.Conn and
	// sql.DB.Ping, and if only one frame was recorded.
	Purpose CallSite
}

// DetectConnectSite takes the frames that Connect has recorded, and unwinds
// further only if sql.DB is not the first of them.
func DetectConnectSite(frames []uintptr) Connect {
	var sites [2]CallSite
	for i, pc := range frames[:min(len(frames), len(sites))] {
		sites[i] = classifyFrame(pc)
	}
	if sites[0] == DBConnect || sites[0] == Opener {
		return Connect{Site: sites[0], IsDirect: true, Purpose: sites[1]}
	}
	return Connect{Site: DetectCallSite()}
}

// DetectCallSite returns the nearest site of the call in progress.
func DetectCallSite() CallSite {
	for pc := range iterateFrames() {
		if site := classifyFrame(pc); site.isPublic() {
			return site
		}
	}
	return Unknown
}

// isCalledFrom reports whether target is on the stack above every public site.
func isCalledFrom(target CallSite) bool {
	for pc := range iterateFrames() {
		if site := classifyFrame(pc); site == target || site.isPublic() {
			return site == target
		}
	}
	return false
}

// FindDBCloseCaller returns the function, file and line that called the sql.DB.Close in progress. ok is
// false if there is none on the stack.
func FindDBCloseCaller() (location string, ok bool) {
	if !isCalledFrom(dbClose) {
		return "", false
	}
	frames := runtime.CallersFrames(slices.Collect(iterateFrames()))
	for hasMore, isAboveClose := true, false; hasMore; {
		var frame runtime.Frame
		frame, hasMore = frames.Next()
		if isAboveClose {
			return fmt.Sprintf("%s (%s:%d)", frame.Function, path.Base(frame.File), frame.Line), true
		}
		isAboveClose = classifyFunction(frame.Function) == dbClose
	}
	return "", false
}

// ReleasesOnPanic reports whether database/sql will release the connection if
// the call in progress panics. It does so only in an ad hoc Exec.
func ReleasesOnPanic() bool { return isCalledFrom(execWithDeferredRelease) }

// IsBegin reports whether the call in progress begins a sql.Tx.
func IsBegin() bool { return isCalledFrom(txBegin) }

// IsDiscard reports whether a sql.Conn is closing its connection because of driver.ErrBadConn.
func IsDiscard() bool {
	for pc := range iterateFrames() {
		if classifyFrame(pc) == connDiscard {
			return true
		}
	}
	return false
}
