// Package buckets defines the histogram bounds that the metrics adapters share.
package buckets

// Seconds returns bucket upper bounds in seconds, from 100 µs, for a borrow without
// a wait, to 30 s, which covers the default max wait and connect timeout.
func Seconds() []float64 {
	return []float64{0.0001, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30}
}
