package logging

import (
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/pool/pool/internal/clock"
)

// QuietPeriod is the time without an event after which an incident ends.
const QuietPeriod = time.Minute

// IncidentKind is a kind of event that is logged once for each series, or incident, and not each time.
type IncidentKind struct {
	EndMessage string // of the line that ends an incident
	CountKey   string // that line's attribute for the number of events
}

type incident struct {
	startedAt, lastEventAt clock.Instant
	eventCount             int64
	timer                  *time.Timer
}

// incidents holds a Logger's open incidents. Nothing is logged or locked under mu.
type incidents struct {
	mu   sync.Mutex
	open map[IncidentKind]*incident
}

// RecordEvent counts an event, and reports whether it starts an incident, which the caller must then
// log. It writes nothing itself, so it may be called under the pool's mutex.
func (l *Logger) RecordEvent(kind IncidentKind, now clock.Instant) (isFirst bool) {
	l.incidents.mu.Lock()
	defer l.incidents.mu.Unlock()
	e, isOpen := l.incidents.open[kind]
	if !isOpen {
		e = &incident{startedAt: now}
		e.timer = time.AfterFunc(QuietPeriod, func() { l.endIncident(kind, false) })
		if l.incidents.open == nil {
			l.incidents.open = map[IncidentKind]*incident{}
		}
		l.incidents.open[kind] = e
	}
	e.lastEventAt = max(e.lastEventAt, now)
	e.eventCount++
	return !isOpen
}

// IsIncidentOpen reports whether an incident of kind is open.
func (l *Logger) IsIncidentOpen(kind IncidentKind) bool {
	l.incidents.mu.Lock()
	defer l.incidents.mu.Unlock()
	return l.incidents.open[kind] != nil
}

// EndIncidents ends every open incident, because the pool is being closed.
func (l *Logger) EndIncidents() {
	l.incidents.mu.Lock()
	kinds := slices.Collect(maps.Keys(l.incidents.open))
	l.incidents.mu.Unlock()
	for _, kind := range kinds {
		l.endIncident(kind, true)
	}
}

func (l *Logger) endIncident(kind IncidentKind, isPoolClosed bool) {
	e := l.incidents.remove(kind, isPoolClosed, l.Clock.Now())
	if e == nil {
		return
	}
	attrs := []slog.Attr{
		slog.Duration("duration", e.lastEventAt.Sub(e.startedAt)),
		slog.Int64(kind.CountKey, e.eventCount),
	}
	if isPoolClosed {
		attrs = append(attrs, slog.Bool("pool_closed", true))
	}
	l.Log(slog.LevelInfo, kind.EndMessage, attrs...)
}

// remove returns the incident of kind if it has ended. If it has not, its timer is set again.
func (s *incidents) remove(kind IncidentKind, isPoolClosed bool, now clock.Instant) *incident {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.open[kind]
	if e == nil {
		return nil
	}
	if endsAt := e.lastEventAt.Add(QuietPeriod); now < endsAt && !isPoolClosed {
		e.timer.Reset(endsAt.Sub(now))
		return nil
	}
	e.timer.Stop()
	delete(s.open, kind)
	return e
}
