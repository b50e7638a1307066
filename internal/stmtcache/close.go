package stmtcache

import (
	"errors"
	"slices"
)

// CountPendingClose returns how many statements wait to be closed.
func (c *Cache) CountPendingClose() int {
	if c.lruLists == nil {
		return 0
	}
	return c.pendingClose.Len()
}

// CloseOnePending closes the statement that has awaited closing for longest.
func (c *Cache) CloseOnePending() error { return c.Close(c.pendingClose.Front()) }

// DiscardOnePending is CloseOnePending without the driver call, for a connection that is being closed.
func (c *Cache) DiscardOnePending() { c.removeEntry(c.pendingClose.Front()) }

// CloseQuery closes the statements for query that await closing, and with includeCached the cached ones too.
func (c *Cache) CloseQuery(query string, includeCached bool) (err error) {
	if c.lruLists == nil {
		return nil
	}
	for _, e := range slices.Backward(c.byQuery[query]) {
		if e.lruList == &c.pendingClose || includeCached && e.lruList != nil {
			err = errors.Join(err, c.Close(e))
		}
	}
	return err
}

// Close closes a statement, at most once even if the driver panics.
func (c *Cache) Close(e *Entry) error {
	c.removeEntry(e)
	return e.Stmt.Close()
}

func (c *Cache) removeEntry(e *Entry) {
	if e.lruList != nil {
		c.move(e, nil)
	}
	if e.record == nil {
		return
	}
	entries := c.byQuery[e.Query]
	index := slices.Index(entries, e)
	c.byQuery[e.Query] = slices.Delete(entries, index, index+1)
	if len(entries) == 1 {
		delete(c.byQuery, e.Query)
	}
	c.registry.release(e.record)
}
