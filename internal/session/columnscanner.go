package session

import "database/sql/driver"

// scanningRows adds driver.RowsColumnScanner. It is used only if the driver's rows
// have that, because database/sql then stops calling Next.
type scanningRows struct {
	rows
	scanner driver.RowsColumnScanner
}

var _ driver.RowsColumnScanner = (*scanningRows)(nil)

func (r *scanningRows) NextRow() error {
	if r.canSkipLock() {
		return r.recordAdvance(r.scanner.NextRow())
	}
	return r.continueCall(func(*Session) error { return r.recordAdvance(r.scanner.NextRow()) })
}

// ScanColumn does not record errors, which concern dest and not the connection.
func (r *scanningRows) ScanColumn(scan driver.ScanContext, index int, dest any) error {
	if r.canSkipLock() {
		return r.scanner.ScanColumn(scan, index, dest)
	}
	return r.continueCall(func(*Session) error { return r.scanner.ScanColumn(scan, index, dest) })
}
