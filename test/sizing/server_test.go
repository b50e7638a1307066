package sizing

import (
	"container/heap"
	"context"
	"database/sql/driver"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pool/pool/internal/testutil/fakedriver"
)

const ms = time.Millisecond

// processor shares its cores equally among the running queries. Each query costs
// more by the fraction overhead for every query beyond coreCount.
type processor struct {
	coreCount int
	overhead  float64

	mu        sync.Mutex
	running   queryHeap
	progress  float64 // CPU time, in nanoseconds, that a query running since the start would have had
	updatedAt time.Time
	timer     *time.Timer
}

type runningQuery struct {
	endProgress float64
	done        chan struct{}
}

// queryHeap implements heap.Interface, with the next query to end first.
type queryHeap []runningQuery

func (h queryHeap) Len() int           { return len(h) }
func (h queryHeap) Less(i, j int) bool { return h[i].endProgress < h[j].endProgress }
func (h queryHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *queryHeap) Push(query any)    { *h = append(*h, query.(runningQuery)) }

func (h *queryHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

// startQuery returns a channel that is closed once the query has had cpuTime.
func (p *processor) startQuery(cpuTime time.Duration) <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.advanceLocked()
	query := runningQuery{p.progress + float64(cpuTime), make(chan struct{})}
	heap.Push(&p.running, query)
	p.scheduleLocked()
	return query.done
}

func (p *processor) getSpeedLocked() float64 {
	queryCount, coreCount := float64(max(len(p.running), p.coreCount)), float64(p.coreCount)
	return coreCount / queryCount / (1 + p.overhead*(queryCount-coreCount))
}

func (p *processor) advanceLocked() {
	now := time.Now()
	if len(p.running) > 0 {
		p.progress += float64(now.Sub(p.updatedAt)) * p.getSpeedLocked()
	}
	p.updatedAt = now
	for len(p.running) > 0 && p.running[0].endProgress <= p.progress+1 {
		close(heap.Pop(&p.running).(runningQuery).done)
	}
}

func (p *processor) scheduleLocked() {
	if len(p.running) == 0 {
		return
	}
	delay := time.Duration((p.running[0].endProgress-p.progress)/p.getSpeedLocked()) + 1
	if p.timer != nil {
		p.timer.Reset(delay)
		return
	}
	p.timer = time.AfterFunc(delay, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.advanceLocked()
		p.scheduleLocked()
	})
}

// server is a model of a database server, and a driver.Connector for it.
type server struct {
	cpu     processor
	hotRow  chan struct{} // a lock, held by the sender
	started time.Time

	dialDuration         time.Duration
	maxSessions          int64         // 0 for no limit
	stallStart, stallEnd time.Duration // statements sent in this period wait until its end

	openCount, loginCount atomic.Int64
}

func newServer() *server {
	return &server{
		cpu:          processor{coreCount: 8, overhead: 0.02},
		hotRow:       make(chan struct{}, 1),
		started:      time.Now(),
		dialDuration: 100 * ms,
	}
}

func (s *server) getElapsed() time.Duration { return time.Since(s.started) }

func (s *server) Driver() driver.Driver { return s }

func (s *server) Open(string) (driver.Conn, error) { return s.Connect(context.Background()) }

func (s *server) Connect(ctx context.Context) (driver.Conn, error) {
	s.loginCount.Add(1)
	if err := sleepContext(ctx, s.dialDuration); err != nil {
		return nil, err
	}
	openCount := s.openCount.Add(1)
	if openCount > s.maxSessions && s.maxSessions > 0 {
		s.openCount.Add(-1)
		return nil, fakedriver.SQLError("53300")
	}
	return &conn{server: s}, nil
}

func sleepContext(ctx context.Context, duration time.Duration) error {
	if ctx.Done() == nil {
		time.Sleep(duration)
		return nil
	}
	select {
	case <-time.After(duration):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// cost is the only argument of a statement, and says how long it takes.
type cost struct {
	delay    time.Duration // of the network, or any wait that uses no shared resource
	cpuTime  time.Duration
	lockTime time.Duration // for which it holds server.hotRow
}

// conn is a connection that, as on most drivers, is unusable after a cancelled call.
type conn struct {
	server   *server
	isBroken bool
}

func (c *conn) execute(ctx context.Context, statement cost) (err error) {
	defer func() { c.isBroken = err != nil }()
	s := c.server
	if now := s.getElapsed(); s.stallStart <= now && now < s.stallEnd {
		statement.delay += s.stallEnd - now
	}
	if err := sleepContext(ctx, statement.delay); err != nil {
		return err
	}
	if statement.lockTime > 0 {
		s.hotRow <- struct{}{}
		time.Sleep(statement.lockTime)
		<-s.hotRow
	}
	if statement.cpuTime == 0 {
		return nil
	}
	select {
	case <-s.cpu.startQuery(statement.cpuTime):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *conn) CheckNamedValue(*driver.NamedValue) error { return nil }

func (c *conn) ExecContext(ctx context.Context, _ string, args []driver.NamedValue) (driver.Result, error) {
	return driver.ResultNoRows, c.execute(ctx, args[0].Value.(cost))
}

func (c *conn) QueryContext(ctx context.Context, _ string, args []driver.NamedValue) (driver.Rows, error) {
	if err := c.execute(ctx, args[0].Value.(cost)); err != nil {
		return nil, err
	}
	return emptyRows{}, nil
}

func (c *conn) Ping(ctx context.Context) error { return c.execute(ctx, cost{delay: ms}) }

func (c *conn) IsValid() bool { return !c.isBroken }

func (c *conn) Prepare(string) (driver.Stmt, error) { return nil, errors.ErrUnsupported }

func (c *conn) Begin() (driver.Tx, error) { return c, nil }

func (c *conn) Commit() error { return nil }

func (c *conn) Rollback() error { return nil }

func (c *conn) Close() error {
	c.server.openCount.Add(-1)
	return nil
}

type emptyRows struct{}

func (emptyRows) Columns() []string         { return nil }
func (emptyRows) Close() error              { return nil }
func (emptyRows) Next([]driver.Value) error { return io.EOF }
