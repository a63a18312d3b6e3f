//go:build linux && (amd64 || arm64)

package confine

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// usableVersion returns the version of Landlock, if it is recent enough.
var usableVersion = sync.OnceValues(func() (int, error) {
	abi, err := landlockVersion()
	switch {
	case errors.Is(err, unix.EOPNOTSUPP):
		return 0, errors.New("the kernel was started without Landlock (see its lsm= parameter)")
	case err != nil:
		return 0, fmt.Errorf("the kernel has no Landlock, or the container forbids it (%w)", err)
	case abi < abiRefer:
		return 0, errors.New("the kernel's Landlock is too old: it takes Linux 5.19")
	}
	return min(abi, MaxVersion), nil
})

var checked struct {
	sync.Mutex
	mode Mode // zero until a check has succeeded
}

// Check reports how commands of the bash at that path are confined here, or why they cannot be. It is cheap once it has succeeded.
func Check(bash string) (Mode, error) {
	checked.Lock()
	defer checked.Unlock()
	if checked.mode.Landlock != 0 {
		return checked.mode, nil
	}
	abi, err := usableVersion()
	if err != nil {
		return Mode{}, err
	}
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return Mode{}, errors.New("/proc is not mounted for this process's namespace")
	}
	if err := tryConfining(abi); err != nil {
		return Mode{}, err
	}
	if err := allowReadingCalls(); err != nil {
		return Mode{}, err
	}
	err = tryNamespaces(abi, bash)
	for _, shortage := range []error{unix.EMFILE, unix.ENFILE, unix.EAGAIN, unix.ENOMEM} {
		if errors.Is(err, shortage) { // which may pass, so it must not choose the fallback for good
			return Mode{}, err
		}
	}
	checked.mode = Mode{Fallback: err, NoCgroup: err, Landlock: abi}
	if err == nil {
		group, err := newCgroup(Limits{Memory: 1 << 30})
		group.remove()
		checked.mode.NoCgroup = err
	}
	return checked.mode, nil
}

// tryConfining takes a child through every step but execve.
func tryConfining(abi int) error {
	filter, err := variant{abi: abi}.filter()
	if err != nil {
		return err
	}
	ruleset, err := newRuleset(abi, Paths{})
	if err != nil {
		return err
	}
	defer closeFD(ruleset)
	c := new(child)
	c.restrict(ruleset, 0)
	seccomp := c.filterCalls(math.MaxInt64, filter)
	err = c.run(0)
	closeFD(c.descriptor(seccomp))
	if errors.Is(err, unix.EBUSY) {
		return fmt.Errorf("another sandbox already answers this process's system calls (%w)", err)
	}
	return err
}

// allowReadingCalls makes sure that the host may read the memory of commands, where their calls' arguments are.
func allowReadingCalls() error {
	setting, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope")
	privileged := capabilities()&(1<<unix.CAP_SYS_PTRACE) != 0
	switch scope := strings.TrimSpace(string(setting)); {
	case scope == "1" && !privileged:
		// Yama then allows only descendants, which a daemon stops being unless the host adopts it.
		return os.NewSyscallError("prctl", unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
	case scope == "2" && !privileged, scope == "3":
		return fmt.Errorf("kernel.yama.ptrace_scope is %s, so the host cannot check a command's system calls", scope)
	}
	return nil
}
