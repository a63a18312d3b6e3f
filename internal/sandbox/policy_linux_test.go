package sandbox

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/messages"
)

func TestCheckReportsBadEntries(t *testing.T) {
	dir := t.TempDir()
	state := dir + "/state"
	must.OK(t, os.MkdirAll(state+"/logs", 0o700))
	must.OK(t, os.Symlink("state", dir+"/link"))
	for want, policy := range map[string]messages.Sandbox{
		"no such file":       {ReadPaths: []string{dir + "/missing"}},
		"absolute":           {WritePaths: []string{"relative"}},
		"state folder":       {ReadPaths: []string{state}},
		"Sandbox.WritePaths": {WritePaths: []string{dir + "/link/logs"}},
		"entry 2":            {Env: []string{"A=b", "=c"}},
		"negative":           {MaxTemp: -1},
		"allows every host":  {Network: true, AllowHosts: []string{"localhost"}},
		"NAME or NAME=value": {Env: []string{"A B"}},
	} {
		must.Contain(t, fmt.Sprint(Check(Options{Policy: policy, Private: []string{state}})), want)
	}
	must.OK(t, Check(Options{Policy: messages.Sandbox{ReadPaths: []string{dir}, Env: []string{"A", "B="}}, Private: []string{state}}))
}

func TestSecretsAmongTheConfiguration(t *testing.T) {
	dir := t.TempDir()
	for name, mode := range map[string]os.FileMode{"public": 0o644, "key": 0o640} {
		must.OK(t, os.WriteFile(dir+"/"+name, nil, 0o600))
		must.OK(t, os.Chmod(dir+"/"+name, mode))
	}
	must.OK(t, os.Chmod(dir, 0o755))
	must.Equal(t, fmt.Sprint(without(dir, restricted(dir))), fmt.Sprint([]string{dir + "/public"}))

	const mounts = `1 0 0:1 / / rw - overlay overlay rw
2 1 0:2 / /tmp rw - tmpfs tmpfs rw
3 1 0:3 / /usr/share/my\040app/keys ro - tmpfs tmpfs ro
4 1 8:1 /srv/npmrc /etc/npmrc ro shared:1 - ext4 /dev/sda ro
5 1 8:1 /srv/Secrets/db /usr/lib/db ro - ext4 /dev/sda ro
6 1 8:1 /usr/lib/libcuda.so /usr/lib/libcuda.so ro - ext4 /dev/sda ro
`
	must.Equal(t, fmt.Sprintf("%q", secretMountsIn(mounts)), `["/usr/share/my app/keys" "/etc/npmrc" "/usr/lib/db"]`)
}

func TestDefaultPaths(t *testing.T) {
	s := New(Options{Environ: os.Environ()}, t.TempDir())
	defer s.Close()
	read, write, err := s.Paths()
	must.OK(t, err)
	must.True(t, disk.WithinAny("/etc/passwd", read) && slices.Contains(write, s.folder.home()), "%q and %q have what programs need", read, write)
	for _, path := range []string{
		"/etc/shadow", "/etc/ssh", "/etc/ssl/private", "/etc/environment", "/etc/secrets", "/run/secrets", "/usr/src/app",
		"/proc/1", "/dev/shm", "/tmp", "/var/tmp", hostHome(os.Environ()),
	} {
		must.True(t, !disk.WithinAny(path, read), "%s is not readable", path)
	}
}
