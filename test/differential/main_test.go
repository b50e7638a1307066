package differential_test

import (
	"flag"
	"log"
	"testing"
)

// TestMain fixes the seed unless the command line has -rapid.checks or
// -rapid.seed, so that the default run is reproducible.
func TestMain(m *testing.M) {
	flag.Parse()
	defaults := map[string]string{"rapid.seed": "1", "rapid.checks": "500", "rapid.nofailfile": "true"}
	flag.Visit(func(f *flag.Flag) {
		if f.Name == "rapid.checks" {
			delete(defaults, "rapid.seed")
		}
		delete(defaults, f.Name)
	})
	for name, value := range defaults {
		if err := flag.Set(name, value); err != nil {
			log.Fatalf("set -%s=%s: %v", name, value, err)
		}
	}
	m.Run()
}
