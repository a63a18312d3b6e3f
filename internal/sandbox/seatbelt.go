package sandbox

import (
	"context"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/sandbox/confine"
	"github.com/troupe/troupe/internal/tempdir"
)

//go:embed seatbelt.sb
var seatbeltBase string

// seatbeltNetwork allows IP, DNS and the check of certificates, but neither the keychain nor other Unix sockets.
const seatbeltNetwork = `(allow system-socket)
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip))
(allow mach-lookup
  (global-name "com.apple.SystemConfiguration.configd") (global-name "com.apple.SystemConfiguration.DNSConfiguration")
  (global-name "com.apple.dnssd.service") (global-name "com.apple.trustd") (global-name "com.apple.trustd.agent"))
`

// seatbeltArgs returns the arguments with which macOS's sandbox-exec confines a
// command. Paths are parameters, so that no file's name can change the profile.
func seatbeltArgs(paths confine.Paths, network bool, command ...string) (args []string) {
	var profile strings.Builder
	profile.WriteString(seatbeltBase)
	allow := func(operations string, paths []string) {
		for _, path := range paths {
			name := fmt.Sprint("PATH_", len(args))
			args = append(args, "-D"+name+"="+path)
			fmt.Fprintf(&profile, "(allow %s (subpath (param %q)))\n", operations, name)
		}
	}
	allow("file-read* file-map-executable", slices.Concat(paths.System, paths.Read, paths.Write))
	allow("file-write* network-bind network-inbound network-outbound", paths.Write) // the last three are for Unix sockets
	if network {
		profile.WriteString(seatbeltNetwork)
	}
	return slices.Concat(args, []string{"-p", profile.String(), "--"}, command)
}

// seatbeltCanary succeeds if it can write to the folder $1, and can neither read nor write the file $2.
const seatbeltCanary = `: >"$1/file" && ! (: <"$2") 2>/dev/null && ! (: >"$2") 2>/dev/null`

// checkSeatbelt tries program on a canary. Apple has deprecated sandbox-exec, and it fails inside another sandbox.
func checkSeatbelt(program string) error {
	dir, err := os.MkdirTemp("", "troupe-canary-")
	if err != nil {
		return err
	}
	defer tempdir.RemoveAll(dir)
	allowed, forbidden := filepath.Join(disk.Resolve(dir), "allowed"), filepath.Join(dir, "forbidden")
	if err := os.Mkdir(allowed, 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(forbidden, nil, 0o600); err != nil {
		return err
	}

	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	paths := confine.Paths{System: findDefaults(Options{}).paths, Write: []string{allowed}}
	// With the network, so that every rule is parsed.
	canary := exec.CommandContext(ctx, program, seatbeltArgs(paths, true, "/bin/bash", "-c", seatbeltCanary, "bash", allowed, forbidden)...)
	canary.Dir, canary.Env = allowed, []string{}
	if output, err := canary.CombinedOutput(); err != nil {
		return fmt.Errorf("%s did not confine a test command as it should (%w): %q", program, err, output)
	}
	return nil
}
