package must

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// Alive reports whether pid is a process that has not exited.
func Alive(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

// BeReaped fails if pid still exists, even as a zombie.
func BeReaped(t testing.TB, pid int) {
	t.Helper()
	if _, err := os.Stat(fmt.Sprint("/proc/", pid)); err == nil {
		t.Fatalf("process %d has not been reaped", pid)
	}
}

// Running reports whether some process has name as its argv[0].
// Tests find a tool this way because, in a sandbox, it may not know its real pid.
func Running(name string) bool {
	for _, path := range Get(filepath.Glob("/proc/[0-9]*/cmdline")) {
		if cmdline, _ := os.ReadFile(path); strings.HasPrefix(string(cmdline), name+"\x00") {
			return true
		}
	}
	return false
}

// HostPID returns this machine's id for a process that a sandboxed script named with "echo $(readlink /proc/self/ns/pid) PID".
// It returns 0 if there is no such process.
func HostPID(named string) int {
	namespace, pid, _ := strings.Cut(strings.TrimSpace(named), " ")
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		if link, _ := os.Readlink(dir + "/ns/pid"); link != namespace {
			continue
		}
		status, _ := os.ReadFile(dir + "/status")
		if regexp.MustCompile(`\nNSpid:.*\t` + regexp.QuoteMeta(pid) + `\n`).Match(status) {
			return Get(strconv.Atoi(filepath.Base(dir)))
		}
	}
	return 0
}
