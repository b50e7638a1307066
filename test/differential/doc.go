// Package differential tests the pool with randomly generated programs. Plain
// database/sql gives the expected results, apart from the documented differences
// that model_test.go applies to it.
//
// The default run uses fixed seeds. To try new seeds, pass a count:
//
//	go test ./test/differential -rapid.checks=20000
package differential
