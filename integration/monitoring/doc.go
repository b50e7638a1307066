// Package monitoring tests the debug page in Chromium, and the alerting rules with
// promtool and Prometheus.
package monitoring
