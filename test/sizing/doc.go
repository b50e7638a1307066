// Package sizing tests adaptive pools against a model server in virtual time. By default the server
// has 8 cores, and its dials take 100 ms. To see each closed-loop load's throughput as a ratio to
// the best fixed size, and its size limit at each second:
//
//	go test ./test/sizing -v -run Throughput -seed 2
//
// To see how many requests of each open-loop load fail, beside a plain sql.DB of the same max size:
//
//	go test ./test/sizing -v -run 'Fails(Almost|Few)|Utilization' -seeds 10
package sizing
