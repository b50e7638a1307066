// Package simulation runs loads and faults in virtual time, once on the pool and once
// on tuned database/sql (the baseline), and compares the callers' results. Some
// scenarios are written by hand, and others are generated from a seed:
//
//	go test ./test/simulation -v -run 'Wait|Recovery|Background'
//	go test ./test/simulation -run RandomScenarios -seed 1000 -scenarios 5000
//	go test ./test/simulation -v -run Cost -cost
//
// About two random scenarios in a thousand show a regression, mostly from the
// trade-offs that the manual lists. The first hundred, which run by default, show none.
// Adaptive pools have a random test of their own.
package simulation
