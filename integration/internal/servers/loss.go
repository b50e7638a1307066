package servers

import (
	"bytes"
	"sync/atomic"
	"time"

	"github.com/Shopify/toxiproxy/v2/toxics"
)

const (
	lossToxicType = "loss"
	// Toxiproxy stops reading a toxic's output after a failed write. Without writeTimeout, the
	// next send would block and leak its goroutines and buffers.
	writeTimeout = 5 * time.Second
)

func init() { toxics.Register(lossToxicType, new(lossToxic)) }

// lossToxic drops or delays the data of selected connections. Toxiproxy's built-in toxics cannot
// distinguish existing connections from new ones.
type lossToxic struct {
	generation atomic.Int64 // connections from an earlier generation drop all data
	nextDelay  atomic.Int64 // a time.Duration, applied to the next chunk only
	cutMarker  atomic.Pointer[string]
}

// NewState records the generation in which a connection was opened.
func (l *lossToxic) NewState() any { return l.generation.Load() }

// Pipe forwards one direction of one connection.
func (l *lossToxic) Pipe(stub *toxics.ToxicStub) {
	for {
		select {
		case <-stub.Interrupt:
			return
		case chunk := <-stub.Input:
			if chunk != nil {
				time.Sleep(time.Duration(l.nextDelay.Swap(0)))
			}
			switch {
			case chunk == nil:
				stub.Close()
				return
			case stub.Closed() || stub.State != l.generation.Load():
				// Drop the chunk.
			case l.consumeCutMarker(chunk.Data) || stub.WriteOutput(chunk, writeTimeout) != nil:
				stub.Close()
			}
		}
	}
}

func (l *lossToxic) consumeCutMarker(data []byte) bool {
	marker := l.cutMarker.Load()
	return marker != nil && bytes.Contains(data, []byte(*marker)) && l.cutMarker.CompareAndSwap(marker, nil)
}
