package poolcluster

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pool/pool/internal/dialect"
	"github.com/pool/pool/internal/member"
	"github.com/pool/pool/internal/redact"
	"github.com/pool/pool/internal/replication"
	"github.com/pool/pool/internal/topology"
)

const (
	pollTimeout = time.Second
	// extraDialTimeout bounds a dial that starts beside a stalled one. The stalled one has the pool's connect
	// timeout, because it may only be slow.
	extraDialTimeout = 2 * time.Second
	// maxDriverCalls bounds the goroutines that a driver which ignores contexts can block.
	maxDriverCalls = 8
	// maxDialsWithLockout applies to a server that locks accounts, where any running dial may become a refusal.
	maxDialsWithLockout = 2
)

var errPollTimeout = fmt.Errorf("the poll had no response in %v", pollTimeout)

// pollConn is the connection that a member has beyond its pool.
type pollConn struct {
	driver.Conn
	reader     replication.Reader
	generation uint64 // of the pool, before the dial
}

// connCounts are totals of a member's pool.
type connCounts struct{ opened, dead uint64 }

// poller polls one member. Every driver call runs on its own goroutine, so that the poll timeout holds even
// if the driver ignores contexts. One goroutine at a time may call its methods.
type poller struct {
	pool     member.Pool
	dialect  *dialect.Dialect
	lifetime context.Context // ends when the cluster is closed
	tasks    *sync.WaitGroup

	conn     *pollConn
	dialed   chan *pollConn // unbuffered; a dial that has outlasted its poll waits here for the next
	previous topology.Poll
	// connCounts are the pool's at the start of the last query, whose answer vouches for those connections.
	connCounts connCounts

	callCount, dialCount atomic.Int32 // in progress
	hasLongDial          atomic.Bool
}

// poll takes at most pollTimeout, and as long again for the query on a new connection. isNeeded is that of
// [member.Pool.Dial].
func (p *poller) poll(isNeeded bool) topology.Poll {
	ctx, cancel := context.WithTimeout(p.lifetime, pollTimeout)
	defer cancel()
	result := topology.Poll{SentAt: time.Now()}
	p.collectConns()
	hadConn := p.conn != nil
	if hadConn {
		p.query(ctx, &result)
	}
	if hadConn && result.Err != nil && result.Failure == topology.Missed {
		// The pool then checks its connections, so that no statement is sent to a host that may have failed.
		p.pool.GetSessions().MarkAllSuspect()
	}
	// An error on an old connection, as after a restart, says nothing about the server.
	if !hadConn || result.Err != nil && ctx.Err() == nil {
		result.Failure, result.Err = p.connect(ctx, isNeeded)
		if result.Err == nil {
			// With only the rest of ctx, a slow login would leave too little time, and be repeated forever.
			ctx, cancel := context.WithTimeout(p.lifetime, pollTimeout)
			defer cancel()
			p.query(ctx, &result)
		}
	}
	isMissedAgain := result.Err != nil && result.Failure == topology.Missed && p.previous.Err != nil
	if isMissedAgain && !p.pool.HasRespondedSince(p.previous.SentAt) {
		result.Failure = topology.Unreachable
	}
	p.previous = result
	return result
}

// collectConns leaves p.conn nil or current. It takes a connection from a late dial, and closes any surplus.
func (p *poller) collectConns() {
	for {
		if p.conn != nil && p.conn.generation != p.pool.GetGeneration() {
			p.closeConn()
		}
		select {
		case conn := <-p.dialed:
			p.closeConn()
			p.conn = conn
		default:
			return
		}
	}
}

func (p *poller) closeConn() {
	if conn := p.conn; conn != nil {
		p.conn = nil
		p.startCall(func(context.Context) { _ = conn.Close() }) // No caller could act on the error.
	}
}

// connect sets p.conn, unless it fails or ctx ends first.
func (p *poller) connect(ctx context.Context, isNeeded bool) (topology.Failure, error) {
	failed := make(chan topology.Poll, 1)
	hasLockoutRisk := p.dialect.LocksAccounts && p.dialCount.Load() >= maxDialsWithLockout
	if p.callCount.Load() < maxDriverCalls && !hasLockoutRisk {
		p.dialCount.Add(1)
		p.startCall(func(ctx context.Context) { p.dial(ctx, isNeeded, failed) })
	}
	select {
	case p.conn = <-p.dialed:
		return topology.Missed, nil
	case result := <-failed:
		return result.Failure, result.Err
	case <-ctx.Done():
		return topology.Missed, errPollTimeout
	}
}

// dial sends a connection to p.dialed, or the error to failed.
func (p *poller) dial(ctx context.Context, isNeeded bool, failed chan<- topology.Poll) {
	defer p.dialCount.Add(-1)
	isLongDial := p.hasLongDial.CompareAndSwap(false, true)
	if isLongDial {
		defer p.hasLongDial.Store(false)
	} else if !p.dialect.LocksAccounts { // The refusal of a cancelled login would not be counted.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, extraDialTimeout)
		defer cancel()
	}
	generation := p.pool.GetGeneration()
	conn, class, err := p.pool.Dial(ctx, isNeeded)
	if err != nil {
		failed <- topology.Poll{Err: fmt.Errorf("the poll cannot connect: %w", err), Failure: getFailure(class)}
		return
	}
	select {
	case p.dialed <- &pollConn{conn, replication.NewReader(p.dialect), generation}:
	case <-p.lifetime.Done():
		_ = conn.Close() // No caller could act on the error.
	}
}

// query fills in result. After an error p.conn is nil, and is closed once the driver has returned.
func (p *poller) query(ctx context.Context, result *topology.Poll) {
	sessions := p.pool.GetSessions()
	p.connCounts = connCounts{sessions.OpenedConnCount(), sessions.DeadConnCount()}
	conn, answers := p.conn, make(chan topology.Poll)
	p.conn = nil
	p.startCall(func(queryCtx context.Context) {
		queryCtx, cancel := context.WithTimeout(queryCtx, pollTimeout)
		defer cancel()
		isKept := false
		defer func() {
			if !isKept {
				_ = conn.Close() // The query's error is the one to report.
			}
		}()
		answer := topology.Poll{SentAt: time.Now()}
		answer.Status, answer.Err = conn.reader.ReadStatus(queryCtx, conn.Conn)
		answer.RoundTrip = time.Since(answer.SentAt)
		select {
		case answers <- answer:
			isKept = answer.Err == nil
		case <-ctx.Done():
		}
	})
	select {
	case *result = <-answers:
	case <-ctx.Done():
		result.Err = context.DeadlineExceeded
	}
	switch err := result.Err; {
	case err == nil:
		p.conn = conn
	case errors.Is(err, context.DeadlineExceeded):
		result.Failure, result.Err = topology.Missed, errPollTimeout
	default:
		result.Failure = getFailure(p.dialect.Classify(err))
		result.Err = fmt.Errorf("the poll failed: %w", redact.Error(err))
	}
}

func getFailure(class dialect.Class) topology.Failure {
	switch class {
	case dialect.Unknown, dialect.Suspect, dialect.Dead:
		return topology.Missed
	case dialect.LoginRefused:
		return topology.LoginRefused
	default:
		return topology.Refused
	}
}

// startCall runs call on a goroutine. A panic is logged, and the poll that waits for call times out.
func (p *poller) startCall(call func(context.Context)) {
	ctx := p.lifetime
	if p.dialect.HasAsyncCancel { // go-ora has a data race when a call is cancelled, so let the call end by itself.
		ctx = context.WithoutCancel(ctx)
	}
	p.callCount.Add(1)
	p.tasks.Go(func() {
		defer p.callCount.Add(-1)
		_ = p.pool.GetSessions().Log.CallWithRecover("polling a member", func() error {
			call(ctx)
			return nil
		})
	})
}
