// Package conformance runs the same programs on real drivers with and without
// the pool, and compares the results. It has only tests.
package conformance
