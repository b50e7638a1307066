// Package ecosystem tests the pool with ORMs, migration tools and tracing wrappers, on real
// servers. It has only tests.
package ecosystem
