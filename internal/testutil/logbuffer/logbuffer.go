// Package logbuffer collects the log lines of a test.
package logbuffer

import (
	"strings"
	"sync"
)

// Buffer is an io.Writer that is safe for concurrent use. The zero value is empty.
type Buffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *Buffer) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(line)
}

func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// TakeText returns the contents, and empties the buffer.
func (b *Buffer) TakeText() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	defer b.text.Reset()
	return b.text.String()
}

// CountOccurrences returns how often phrase has been written.
func (b *Buffer) CountOccurrences(phrase string) int { return strings.Count(b.String(), phrase) }
