package bundled

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
)

const getNode = "install Node.js 22.19 or newer (but not 23), with npm, from https://nodejs.org"

// findNode returns the path of a Node that can run the runtime. An older one
// would pass the handshake, and crash just after it.
func findNode(ctx context.Context) (string, error) {
	node, err := exec.LookPath("node")
	if err != nil {
		return "", errors.New("the bundled runtime found no node on PATH: " + getNode)
	}
	out, err := exec.CommandContext(ctx, node, "--version").Output()
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	var major, minor int
	if err == nil {
		_, err = fmt.Sscanf(string(out), "v%d.%d", &major, &minor)
	}
	if err != nil {
		return "", fmt.Errorf("%s does not tell its version (%w): %s", node, err, getNode)
	}
	if major < 22 || major == 22 && minor < 19 {
		return "", fmt.Errorf("%s is %s, too old for the bundled runtime: %s", node, strings.TrimSpace(string(out)), getNode)
	}
	if major == 23 {
		return "", fmt.Errorf("%s is %s, which DeepSeek Harness does not support: %s", node, strings.TrimSpace(string(out)), getNode)
	}
	return filepath.Abs(node)
}
