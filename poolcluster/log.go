package poolcluster

import (
	"log/slog"
	"time"

	"github.com/pool/pool/internal/topology"
)

// logLine is written after c.mu is released, by the logger of the member at index.
type logLine struct {
	index   int
	level   slog.Level
	message string
	attrs   []slog.Attr
}

// loggedState is what the log last said about a member. One that has left and then answers as writable, as
// an old primary may, needs another line.
type loggedState struct{ hasLeft, isWritable bool }

func (c *cluster) listChangesLocked(previous, next *snapshot, now time.Time) (lines []logLine) {
	add := func(index int, level slog.Level, message string, attrs ...slog.Attr) {
		attrs = append([]slog.Attr{slog.String("member", c.hosts[index].name)}, attrs...)
		lines = append(lines, logLine{index, level, "poolcluster: " + message, attrs})
	}
	switch old := previous.Primary; {
	case next.Primary == old:
	case old == topology.NoMember:
		add(next.Primary, slog.LevelInfo, "found the primary")
	case next.Primary == topology.NoMember:
		add(old, slog.LevelWarn, "there is no primary", slog.String("reason", next.explainDemotion(old)))
	default:
		add(next.Primary, slog.LevelWarn, "the primary has changed",
			slog.String("previous", c.hosts[old].name), slog.String("reason", next.explainDemotion(old)))
	}
	// A replica's lag is unknown for the first polls under each primary, which is no news.
	isLagPending := now.Sub(next.ChosenAt)/minLagIntervals < c.pollInterval
	for i, h := range c.hosts {
		err := next.CheckServing(i, now)
		isPending := next.IsStarting || err != nil && isLagPending && next.getRole(i) == RoleReplica
		state := loggedState{hasLeft: err != nil, isWritable: err != nil && next.Members[i].IsWritable}
		if isPending || h.logged == state {
			continue
		}
		h.logged = state
		if err != nil {
			add(i, slog.LevelWarn, "a member serves no calls", slog.String("reason", err.Error()))
		} else {
			add(i, slog.LevelInfo, "a member serves calls again", slog.String("role", next.getRole(i).String()))
		}
	}
	return lines
}

// explainDemotion returns why the member at index is no longer the primary.
func (s *snapshot) explainDemotion(index int) string {
	if m := s.Members[index]; m.Err != nil && (m.PollErr != nil || m.IsWritable) {
		return m.Err.Error()
	}
	return "it answered as read-only"
}
