// Package bundled installs and launches a pinned DeepSeek Harness runtime, with
// a plugin that can resume a session in a new process, and cancel a run.
//
// It needs Node 22.19 or newer, but not 23, and npm to install. Nothing is installed
// until [Launch] or [Install] is called.
package bundled

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/userdir"
)

// Options configures the bundled runtime. The zero value works.
type Options struct {
	// StateDir holds the session logs. The default is "troupe" in the user's state
	// folder, such as ~/.local/state. It must lie outside the workspace.
	StateDir string
	// CacheDir holds the installation. The default is $TROUPE_CACHE_DIR, or else "troupe"
	// in the user's cache folder.
	CacheDir string
	// APIKey and BaseURL replace the host's DEEPSEEK_API_KEY and DEEPSEEK_BASE_URL.
	APIKey, BaseURL string
	// Composition is the path of a cordis.yml to use in place of the bundled one.
	// It is copied into StateDir, so later changes to the file have no effect.
	Composition string
	// Progress gets a few lines of text while the runtime is installed.
	Progress io.Writer
}

// String leaves out the key and the URL, which may have a password.
func (o Options) String() string {
	return fmt.Sprintf("{StateDir:%s CacheDir:%s Composition:%s}", o.StateDir, o.CacheDir, o.Composition)
}

// GoString is String, so that no format prints them.
func (o Options) GoString() string { return o.String() }

// Launch returns how to start the bundled runtime, and installs it first if
// it is missing or damaged. Any number of programs may call it at once.
func Launch(ctx context.Context, opts Options) (harness.Launch, error) {
	var none harness.Launch
	if err := (harness.Endpoint{BaseURL: opts.BaseURL, APIKey: opts.APIKey}).Check(); err != nil {
		return none, fmt.Errorf("%w: %w", harness.ErrInvalid, err)
	}
	state, err := stateDir(opts.StateDir)
	if err == nil {
		err = os.MkdirAll(state, 0o700)
	}
	if err != nil {
		return none, fmt.Errorf("state folder: %w", err)
	}
	node, err := findNode(ctx)
	if err != nil {
		return none, err
	}
	dir, err := install(ctx, node, opts)
	if err != nil {
		return none, err
	}
	composition := filepath.Join(dir, ownComposition)
	if opts.Composition != "" {
		if composition, err = copyComposition(opts.Composition, state); err != nil {
			return none, fmt.Errorf("composition: %w", err)
		}
	}
	launch := newLaunch(node, dir, composition, state)
	launch.APIKey, launch.BaseURL = opts.APIKey, opts.BaseURL
	// The runtime's code runs outside the sandbox, and the default folder may hold other conversations and the cluster's key.
	launch.Private = []string{dir}
	if usual, err := DefaultStateDir(); err == nil {
		launch.Private = append(launch.Private, usual)
	}
	return launch, nil
}

// Install installs the runtime in opts.CacheDir, or repairs it, and returns its folder. Use it
// to prepare an image: [Launch] then works for any user, without npm, a network or the right
// to write there. It uses only the options CacheDir and Progress.
func Install(ctx context.Context, opts Options) (dir string, err error) {
	node, err := findNode(ctx)
	if err != nil {
		return "", err
	}
	return install(ctx, node, opts)
}

// youngHeapFlag saves about 100 MB in a busy process, for a few percent of its CPU.
const youngHeapFlag = "--max-semi-space-size=8"

// newLaunch returns how to start the runtime that is installed in dir.
func newLaunch(node, dir, composition, state string) harness.Launch {
	return harness.Launch{
		Command:  node,
		Args:     []string{youngHeapFlag, filepath.Join(dir, "main.js"), composition},
		AddEnv:   []string{"DSH_HOME=" + filepath.Join(state, "home")},
		StateDir: state,
		Hosted:   true,
	}
}

func stateDir(chosen string) (string, error) {
	if chosen != "" {
		return filepath.Abs(chosen)
	}
	return DefaultStateDir()
}

// DefaultStateDir returns the folder that an empty StateDir means.
func DefaultStateDir() (string, error) { return userdir.State() }
