package poolprom

import (
	"maps"

	"github.com/prometheus/client_golang/prometheus"
)

// scrape sends samples that have the same labels.
type scrape struct {
	ch     chan<- prometheus.Metric
	labels prometheus.Labels
}

// withLabel returns a scrape whose samples have one more label.
func (out scrape) withLabel(name, value string) scrape {
	labels := maps.Clone(out.labels)
	labels[name] = value
	return scrape{out.ch, labels}
}

func (out scrape) sendGauge(name string, value float64, help string) {
	out.ch <- newSample(prometheus.NewDesc(name, help, nil, out.labels), prometheus.GaugeValue, value)
}

func (out scrape) sendCounter(name string, value float64, help string) {
	out.ch <- newSample(prometheus.NewDesc(name, help, nil, out.labels), prometheus.CounterValue, value)
}

// newSample leaves an invalid label for the registry to report.
func newSample(desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels ...string) prometheus.Metric {
	sample, err := prometheus.NewConstMetric(desc, kind, value, labels...)
	if err != nil {
		return prometheus.NewInvalidMetric(desc, err)
	}
	return sample
}

func encodeBool(isTrue bool) float64 {
	if isTrue {
		return 1
	}
	return 0
}
