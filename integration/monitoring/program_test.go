package monitoring

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const startTimeout = time.Minute

// findProgram searches PATH. A missing program skips the test, unless CI is set.
func findProgram(t *testing.T, name, debianPackage string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil && os.Getenv("CI") == "" {
		t.Skipf("%s not found: install the Debian package %s", name, debianPackage)
	}
	require.NoError(t, err)
	return path
}

// process is a program that is killed when the test ends.
type process struct {
	*os.Process
	logPath string
}

func startProcess(t *testing.T, program string, env []string, args ...string) process {
	directory := t.TempDir()
	log, err := os.Create(filepath.Join(directory, "log"))
	require.NoError(t, err)
	defer log.Close()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = directory
	cmd.Stdout, cmd.Stderr = log, log
	cmd.Env = append(append(os.Environ(), "TMPDIR="+directory), env...)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // The error reports the kill.
	return process{cmd.Process, log.Name()}
}

func (p process) readLog() string {
	content, err := os.ReadFile(p.logPath)
	if err != nil {
		return err.Error()
	}
	return string(content)
}

// waitForLog returns the submatches of pattern in the program's output.
func (p process) waitForLog(t *testing.T, pattern string) []string {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.Regexp(t, pattern, p.readLog())
	}, startTimeout, 20*time.Millisecond)
	return regexp.MustCompile(pattern).FindStringSubmatch(p.readLog())[1:]
}

var httpClient = &http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{MaxIdleConnsPerHost: 100}}

func getBody(url string) ([]byte, error) {
	response, err := httpClient.Get(url)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return io.ReadAll(response.Body)
}
