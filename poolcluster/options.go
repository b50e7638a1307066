package poolcluster

import (
	"fmt"
	"time"
)

const (
	defaultMaxLag       = 5 * time.Second
	defaultPollInterval = 500 * time.Millisecond
	// minLagIntervals is the least max lag, in poll intervals. A healthy replica shows up to two.
	minLagIntervals = 3
)

// Option configures a [Connector]. The options of each host's pool go to [pool.NewConnector].
type Option func(*config)

type config struct{ maxLag, pollInterval time.Duration }

// WithMaxLag sets how far a replica may be behind the primary and still serve marked calls. The default is
// 5 s, and a negative d is no bound. A value under three poll intervals is invalid, because a healthy
// replica shows up to two.
func WithMaxLag(d time.Duration) Option { return func(c *config) { c.maxLag = d } }

// WithPollInterval sets how often each member is asked for its role and replication position. The default is
// 500 ms. A shorter interval lets a replica serve a [ReadAfter] call sooner after the write.
func WithPollInterval(d time.Duration) Option { return func(c *config) { c.pollInterval = d } }

func newConfig(opts []Option) (config, error) {
	c := config{maxLag: defaultMaxLag, pollInterval: defaultPollInterval}
	for i, opt := range opts {
		if opt == nil {
			return c, fmt.Errorf("poolcluster: option %d is nil", i+1)
		}
		opt(&c)
	}
	switch {
	case c.pollInterval <= 0:
		return c, fmt.Errorf("poolcluster: WithPollInterval(%v) must be positive", c.pollInterval)
	case c.maxLag >= 0 && c.maxLag/minLagIntervals < c.pollInterval:
		return c, fmt.Errorf("poolcluster: WithMaxLag(%v) must be at least %d times WithPollInterval(%v), "+
			"or negative for no bound", c.maxLag, minLagIntervals, c.pollInterval)
	}
	return c, nil
}
