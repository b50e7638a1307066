// Package cluster tests package poolcluster on real servers that replicate, as an unprivileged user. With -v
// it logs what it measures.
package cluster
