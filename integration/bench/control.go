package main

import (
	"context"
	"database/sql/driver"
	"errors"
	"sync"
)

// controlPool is the minimal pool beneath sql.DB: a size limit, a stack of connections and
// their prepared statements. It measures the overhead that any pool in that position has. It
// handles neither errors nor deadlines.
type controlPool struct {
	driver.Connector
	slots chan struct{}
	mu    sync.Mutex
	idle  []*controlConn
}

func newControlPool(inner driver.Connector, size int) *controlPool {
	return &controlPool{Connector: inner, slots: make(chan struct{}, size)}
}

func (p *controlPool) Connect(ctx context.Context) (driver.Conn, error) {
	p.slots <- struct{}{}
	if conn := p.popIdleConn(); conn != nil {
		return conn, conn.ResetSession(ctx)
	}
	conn, err := p.Connector.Connect(ctx)
	if err != nil {
		<-p.slots
		return nil, err
	}
	return &controlConn{commonConn: conn.(commonConn), pool: p, stmts: map[string]driver.Stmt{}}, nil
}

func (p *controlPool) popIdleConn() (conn *controlConn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		conn, p.idle = p.idle[last], p.idle[:last]
	}
	return conn
}

func (p *controlPool) Close() (err error) {
	for conn := p.popIdleConn(); conn != nil; conn = p.popIdleConn() {
		err = errors.Join(err, conn.commonConn.Close())
	}
	return err
}

type controlConn struct {
	commonConn
	pool           *controlPool
	stmts          map[string]driver.Stmt
	isAdHocPrepare bool // the last QueryContext returned ErrSkip, so the next Prepare is for it
}

// IsValid makes sql.DB close the connection after each use.
func (c *controlConn) IsValid() bool { return false }

func (c *controlConn) Close() error {
	c.pool.mu.Lock()
	c.pool.idle = append(c.pool.idle, c)
	c.pool.mu.Unlock()
	<-c.pool.slots
	return nil
}

func (c *controlConn) CheckNamedValue(value *driver.NamedValue) error {
	if checker, ok := c.commonConn.(driver.NamedValueChecker); ok {
		return checker.CheckNamedValue(value)
	}
	return driver.ErrSkip
}

func (c *controlConn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	return c.commonConn.(driver.ConnBeginTx).BeginTx(ctx, opts)
}

// QueryContext records ErrSkip, which MySQL's driver returns for a query with arguments, so
// that the Prepare that follows bypasses stmts as it does in the pool.
func (c *controlConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	rows, err := c.commonConn.QueryContext(ctx, query, args)
	c.isAdHocPrepare = errors.Is(err, driver.ErrSkip)
	return rows, err
}

func (c *controlConn) Prepare(query string) (driver.Stmt, error) {
	if c.isAdHocPrepare {
		c.isAdHocPrepare = false
		return c.commonConn.Prepare(query)
	}
	if c.stmts[query] == nil {
		stmt, err := c.commonConn.Prepare(query)
		if err != nil {
			return nil, err
		}
		c.stmts[query] = ignoreStmtClose(stmt)
	}
	return c.stmts[query], nil
}

func ignoreStmtClose(stmt driver.Stmt) driver.Stmt {
	if queryer, ok := stmt.(driver.StmtQueryContext); ok {
		return struct {
			cachedStmt
			driver.StmtQueryContext
		}{cachedStmt{stmt}, queryer}
	}
	return cachedStmt{stmt}
}

type cachedStmt struct{ driver.Stmt }

func (cachedStmt) Close() error { return nil }
