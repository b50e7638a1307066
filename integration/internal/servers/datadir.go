package servers

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
)

// dataDir is a server's temporary directory, and the user that the server runs as.
type dataDir struct {
	dir         string
	owner       *syscall.Credential // nil for the current user
	environment []string            // added to that of each command
}

func newDataDir(name string) (dataDir, error) {
	owner, err := findUnprivilegedUser()
	if err != nil {
		return dataDir{}, err
	}
	dir, err := os.MkdirTemp("", "pool-"+name+"-")
	if err != nil {
		return dataDir{}, err
	}
	d := dataDir{dir: dir, owner: owner}
	if err := d.setOwner(dir); err != nil {
		d.remove()
		return dataDir{}, err
	}
	return d, nil
}

// findUnprivilegedUser returns nobody if the current user is root, because the servers refuse to run as root.
func findUnprivilegedUser() (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return nil, err
	}
	uid, err := strconv.ParseUint(nobody.Uid, 10, 32)
	if err != nil {
		return nil, err
	}
	gid, err := strconv.ParseUint(nobody.Gid, 10, 32)
	if err != nil {
		return nil, err
	}
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, nil
}

func (d dataDir) joinPath(name string) string { return filepath.Join(d.dir, name) }

func (d dataDir) setOwner(path string) error {
	if d.owner == nil {
		return nil
	}
	return os.Chown(path, int(d.owner.Uid), int(d.owner.Gid))
}

func (d dataDir) writeFile(name, content string) error {
	if err := os.WriteFile(d.joinPath(name), []byte(content), 0o600); err != nil {
		return err
	}
	return d.setOwner(d.joinPath(name))
}

func (d dataDir) newCommand(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = d.dir
	cmd.Env = append(cmd.Environ(), d.environment...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: d.owner}
	return cmd
}

func (d dataDir) run(program string, args ...string) error {
	if output, err := d.newCommand(program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", program, err, output)
	}
	return nil
}

func (d dataDir) remove() { _ = os.RemoveAll(d.dir) }
