package sandbox

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/troupe/troupe/messages"
)

// The host's variables that a confined command gets, beside LC_*.
var (
	plainVariables = []string{
		"PATH", "LANG", "LANGUAGE", "TZ", "USER", "LOGNAME",
		"GOROOT", "JAVA_HOME", "VIRTUAL_ENV", "CONDA_PREFIX", "DEVELOPER_DIR",
		"PYENV_ROOT", "PYENV_VERSION", "RBENV_ROOT", "RBENV_VERSION", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN",
	}
	windowsVariables = []string{
		"PATHEXT", "SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PROGRAMFILES", "PROGRAMFILES(X86)",
		"PROGRAMDATA", "PSMODULEPATH", "OS", "PROCESSOR_ARCHITECTURE", "NUMBER_OF_PROCESSORS", "USERNAME",
	}
	// These two lists are passed only with Sandbox.Network, and the second also with AllowHosts.
	proxyVariables = []string{
		"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "all_proxy", "no_proxy",
	}
	certificateVariables = []string{
		"SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "PIP_CERT",
	}
)

// plainOutput keeps programs from waiting for a person, and their output free of escape sequences.
var plainOutput = []string{"NO_COLOR=1", "TERM=dumb", "PAGER=cat", "GIT_PAGER=cat"}

// environment returns a command's variables. Of two with one name, the later one counts.
// ownPasswd says that the command has a /tmp and an /etc/passwd of its own.
func environment(opts Options, a *access, f *folder, ownPasswd bool) []string {
	if opts.Unconfined {
		return slices.Concat(opts.Environ, plainOutput, policyVariables(opts))
	}
	env := slices.Clone(a.variables)
	for _, entry := range opts.Environ {
		if name, _, _ := strings.Cut(entry, "="); passed(name, opts.Policy) {
			env = append(env, entry)
		}
	}
	if usesRegistries(opts.Policy) {
		env = append(env, registryVariables(opts.Environ)...)
	}
	if path, ok := lookup(env, "PATH"); ok && a.home != "" { // where earlier commands may have installed programs
		for _, dir := range []string{".local/bin", "go/bin", ".cargo/bin"} {
			path += string(filepath.ListSeparator) + filepath.Join(a.home, dir)
		}
		env = append(env, "PATH="+path)
	}
	if !ownPasswd { // Java ignores HOME and TMPDIR
		env = append(env, `JAVA_TOOL_OPTIONS=-Duser.home="`+f.home()+`" -Djava.io.tmpdir="`+f.temp()+`"`)
	}
	env = append(env, "HOME="+f.home(), "TMPDIR="+f.temp())
	if shell, err := findBash(); err == nil { // or bash would look up the user's, which may be nologin
		env = append(env, "SHELL="+shell)
	}
	if len(opts.Policy.AllowHosts) > 0 {
		env = append(env, proxyEnvironment()...)
	}
	if runtime.GOOS == "windows" {
		env = append(env, "USERPROFILE="+f.home(), "APPDATA="+f.home(), "LOCALAPPDATA="+f.home(), "TEMP="+f.temp(), "TMP="+f.temp())
	}
	return slices.Concat(env, plainOutput, policyVariables(opts))
}

func reachesOut(policy messages.Sandbox) bool { return policy.Network || len(policy.AllowHosts) > 0 }

func passed(name string, policy messages.Sandbox) bool {
	if runtime.GOOS == "windows" {
		if name = strings.ToUpper(name); slices.Contains(windowsVariables, name) {
			return true
		}
	}
	return strings.HasPrefix(name, "LC_") || slices.Contains(plainVariables, name) ||
		policy.Network && slices.Contains(proxyVariables, name) || reachesOut(policy) && slices.Contains(certificateVariables, name)
}

// policyVariables returns the policy's entries, with the host's value for those that have none.
func policyVariables(opts Options) (env []string) {
	for _, entry := range opts.Policy.Env {
		if strings.Contains(entry, "=") {
			env = append(env, entry)
		} else if value, ok := lookup(opts.Environ, entry); ok {
			env = append(env, entry+"="+value)
		}
	}
	return env
}

func lookup(env []string, name string) (value string, ok bool) {
	for _, entry := range slices.Backward(env) {
		key, value, _ := strings.Cut(entry, "=")
		if key == name || runtime.GOOS == "windows" && strings.EqualFold(key, name) {
			return value, true
		}
	}
	return "", false
}

func hostHome(environ []string) string {
	home, _ := lookup(environ, "HOME")
	if home == "" {
		home, _ = os.UserHomeDir()
	}
	return home
}
