package caller

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
)

// Format prints a stack without the leading frames of the pool and of
// database/sql, so that its first line is the borrower's own code.
func (s *Stack) Format() string {
	pcs := slices.DeleteFunc(slices.Clone(s[:]), func(pc uintptr) bool { return pc == 0 })
	var b strings.Builder
	frames := runtime.CallersFrames(pcs)
	for more := len(pcs) > 0; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if b.Len() > 0 || !isInternalFrame(frame.Function) {
			fmt.Fprintf(&b, "%s\n\t%s:%d\n", frame.Function, frame.File, frame.Line)
		}
	}
	return b.String()
}

// isInternalFrame reports whether function belongs to database/sql or to the pool.
func isInternalFrame(function string) bool {
	for _, suffix := range []string{".", "/poolcluster.", "/internal/session.", "/internal/caller."} {
		if strings.HasPrefix(function, "github.com/pool/pool"+suffix) {
			return true
		}
	}
	return strings.HasPrefix(function, "database/sql.")
}
