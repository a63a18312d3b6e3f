package sandbox

import (
	"runtime"
	"slices"
	"strings"
)

// hintWindow is how much of the end of each stream is searched for a refusal.
const hintWindow = 4096

// What programs print, in lower case, when the sandbox refuses them something.
var (
	networkRefusals = []string{
		"network is unreachable", "enetunreach", "could not resolve", "name resolution", "eai_again", "getaddrinfo",
		"name or service not known", "no such host", "connection refused", "econnrefused", "couldn't connect to server",
		"address family not supported", "eafnosupport",
	}
	forkRefusals = []string{"fork: resource temporarily", "fork: retry", "cannot fork", "can't start new thread", "failed to create new os thread"}
	fileRefusals = []string{"permission denied", "eacces", "read-only file system"}
	sessionFiles = []string{"/proc/", "/dev/pts", "/dev/shm", "semlock", "pty"}
)

// hint names the setting that would allow what the command seems to have been refused.
func hint(opts Options, a *access, r Result) string {
	if opts.Unconfined {
		return ""
	}
	output := end(r.Stderr.Text)
	if r.ExitCode != 0 { // a command that succeeds may well print such words from a file
		output += end(r.Stdout.Text)
	}
	hidden := a.hidesPathIn(output)
	output = strings.ToLower(output)
	has := func(phrase string) bool { return strings.Contains(output, phrase) }

	const paths = "Sandbox.ReadPaths or Sandbox.WritePaths allows other paths."
	lacksPackage := func(c *packageCache) bool { return slices.ContainsFunc(c.failures, has) }
	switch {
	case slices.ContainsFunc(forkRefusals, has):
		return "The session may have reached its limit of processes and threads, which Sandbox.MaxProcesses sets."
	case len(opts.Policy.AllowHosts) > 0 && (slices.ContainsFunc(networkRefusals, has) || has(" 403") || has("forbidden")):
		return "The sandbox reaches only the hosts in Sandbox.AllowHosts, through the proxy in $HTTPS_PROXY."
	case r.ExitCode != 0 && !reachesOut(opts.Policy) && !opts.Policy.PackageCaches && slices.ContainsFunc(packageCaches, lacksPackage):
		return "The sandbox has no network and few packages. Sandbox.PackageCaches shows those that the user has downloaded, " +
			"and Sandbox.Network allows downloads."
	case has(".git/") && (has("config") && has("resource busy") || has("hooks") && has("read-only file system")):
		return "Git's settings and hooks are read-only, because git could run them outside the sandbox. Use git -c or git config --global."
	case !opts.Policy.Network && slices.ContainsFunc(networkRefusals, has):
		return "The sandbox reaches no network, nor the host's loopback, unless Sandbox.Network or Sandbox.AllowHosts is set."
	case !slices.ContainsFunc(fileRefusals, has) && !hidden && (runtime.GOOS != "darwin" || !has("operation not permitted")):
		return ""
	case containsAny(a.workDir, a.private):
		return "The working directory contains the state folder or the runtime's installation, so the sandbox allows only " +
			"the other entries that it already has, and cannot list it or add to it; keeping those elsewhere would allow that."
	case opts.KeepDaemons && !HasNamespaces() && slices.ContainsFunc(sessionFiles, has):
		return "With Config.KeepDaemons the sandbox has no files in /proc, no terminals and no /dev/shm; " + paths
	case opts.Policy.ReadOnly:
		return "With Sandbox.ReadOnly the sandbox writes only to $HOME and $TMPDIR; " + paths
	default:
		return "The sandbox allows the working directory, $HOME and $TMPDIR, and reading the system's programs; " + paths
	}
}

func end(text string) string { return text[max(0, len(text)-hintWindow):] }
