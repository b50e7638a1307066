package monitoring

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// example is a running examples/webservice.
type example struct {
	process
	addr, debugURL string
}

func buildExample(t *testing.T) (program string) {
	program = filepath.Join(t.TempDir(), "webservice")
	// -trimpath keeps local paths out of screenshots, but compiles every dependency again.
	trimPath := fmt.Sprintf("-trimpath=%t", *screenshotDirectory != "")
	build := exec.Command("go", "-C", "../..", "build", trimPath, "-o", program, "./examples/webservice")
	output, err := build.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return program
}

func startExample(t *testing.T, program string, env []string, args ...string) example {
	p := startProcess(t, program, env, append(args, "-addr", "127.0.0.1:0", "-debug-port", "0", "-leak", "1h")...)
	urls := p.waitForLog(t, `listening url=http://(\S+)/employees debug_url=(\S+)\n`)
	return example{p, urls[0], urls[1]}
}

func (e example) getPath(t *testing.T, path string) string {
	body, err := getBody("http://" + e.addr + path)
	require.NoError(t, err)
	return string(body)
}

// startClients starts clientCount clients, which each request path at most once in interval.
func (e example) startClients(t *testing.T, path string, clientCount int, interval time.Duration) {
	for range clientCount {
		repeatUntilTestEnds(t, interval, func() {
			_, _ = getBody("http://" + e.addr + path) // The faults make requests fail.
		})
	}
}

func repeatUntilTestEnds(t *testing.T, interval time.Duration, action func()) {
	var goroutine sync.WaitGroup
	t.Cleanup(goroutine.Wait)
	goroutine.Go(func() {
		for ticks := time.Tick(interval); ; action() {
			select {
			case <-t.Context().Done():
				return
			case <-ticks:
			}
		}
	})
}

// With -screenshots, this test writes the manual's debug-page.png.
func TestDebugPageOfExampleLocatesLeak(t *testing.T) {
	e := startExample(t, buildExample(t), []string{"EMPLOYEES_LEAK_THRESHOLD=2s"})
	b := openPage(t, e.debugURL)
	b.setDisplay("light", 1200, 1000)
	b.waitForText(".status", "^Healthy$")
	e.startClients(t, "/employees", 12, 250*time.Millisecond)

	for range 10 {
		if *screenshotDirectory != "" {
			time.Sleep(5 * time.Second) // fills the charts
		}
		// The last requests compete with the clients for a connection, and can time out.
		b.waitUntil(func(c assert.TestingT) bool { return assert.Contains(c, e.getPath(t, "/leak"), "Ada") })
	}
	b.waitForText(".reason",
		"(?s)exhausted.* callers waiting.*fails its health check.*leak: 10 of 10.*got no connection")
	b.waitForText(".stack pre", `^main\.\(\*service\)\.getFirstEmployee\n.*/leak\.go:\d+`)
	assert.Equal(t, []string{"10 possibly leaked", "10 with open Rows"}, b.getTexts(".tags span"))
	assert.Contains(t, e.getPath(t, "/ready"), "employees: not ready")
	b.saveScreenshot("debug-page")
	b.assertConsoleIsEmpty()
}
