package servers

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

const directoriesVariable = "POOL_SERVERS"

// notInstalledError reports a server's program that is missing.
type notInstalledError struct {
	program       string
	debianPackage string
}

func (e *notInstalledError) Error() string {
	return fmt.Sprintf("%s not found: install the Debian package %s", e.program, e.debianPackage)
}

// findProgram searches POOL_SERVERS, then PATH and Debian's server directories, which are not
// on an ordinary user's PATH.
func findProgram(name, debianPackage string) (string, error) {
	if path, err := findInConfiguredDirectories(name); path != "" || err != nil {
		return path, err
	}
	versions, err := filepath.Glob("/usr/lib/postgresql/*/bin/" + name)
	if err != nil {
		return "", err
	}
	slices.Reverse(versions) // newest first
	for _, candidate := range append(versions, name, "/usr/sbin/"+name) {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", &notInstalledError{name, debianPackage}
}

// findInConfiguredDirectories returns the path of one of names in the first POOL_SERVERS
// directory that has any, or "". A missing directory is an error, because otherwise a typo
// would silently test another server.
func findInConfiguredDirectories(names ...string) (string, error) {
	for _, directory := range filepath.SplitList(os.Getenv(directoriesVariable)) {
		// go test uses a different working directory for each package.
		if !filepath.IsAbs(directory) {
			return "", fmt.Errorf("%s: %q is not an absolute path", directoriesVariable, directory)
		}
		if _, err := os.Stat(directory); err != nil {
			return "", fmt.Errorf("%s: %w", directoriesVariable, err)
		}
		for _, name := range names {
			if path, err := exec.LookPath(filepath.Join(directory, name)); err == nil {
				return path, nil
			}
		}
	}
	return "", nil
}
