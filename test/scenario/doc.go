// Package scenario contains only tests. They use the pool's public API, either on
// a fake driver in virtual time, or with the real go-ora client on a fake server.
package scenario
