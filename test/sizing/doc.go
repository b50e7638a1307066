// Package sizing tests adaptive pools against a model server in virtual time. The server
// has 8 cores, and its dials take 100 ms. To see each load's throughput as a ratio to
// the best fixed size, and its size limit at each second:
//
//	go test ./test/sizing -v -run Throughput -seed 2
package sizing
