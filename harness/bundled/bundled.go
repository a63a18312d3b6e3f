// Package bundled launches Troupe's own agent loop. It runs in your program, and needs nothing installed.
package bundled

import (
	"context"
	"fmt"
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
	// APIKey and BaseURL replace the host's DEEPSEEK_API_KEY and DEEPSEEK_BASE_URL.
	APIKey, BaseURL string
}

// String leaves out the key and the URL, which may have a password.
func (o Options) String() string { return fmt.Sprintf("{StateDir:%s}", o.StateDir) }

// GoString is String, so that no format prints them.
func (o Options) GoString() string { return o.String() }

// Launch returns the Launch of the bundled runtime, and makes its state folder if that is missing.
func Launch(_ context.Context, opts Options) (harness.Launch, error) {
	if err := (harness.Endpoint{BaseURL: opts.BaseURL, APIKey: opts.APIKey}).Check(); err != nil {
		return harness.Launch{}, fmt.Errorf("%w: %w", harness.ErrInvalid, err)
	}
	state, err := stateDir(opts.StateDir)
	if err == nil {
		err = os.MkdirAll(state, 0o700)
	}
	if err != nil {
		return harness.Launch{}, fmt.Errorf("state folder: %w", err)
	}
	launch := harness.Launch{Hosted: true, StateDir: state, APIKey: opts.APIKey, BaseURL: opts.BaseURL}
	if usual, err := DefaultStateDir(); err == nil {
		launch.Private = []string{usual} // it may hold other conversations, and the cluster's key
	}
	return launch, nil
}

func stateDir(chosen string) (string, error) {
	if chosen != "" {
		return filepath.Abs(chosen)
	}
	return DefaultStateDir()
}

// DefaultStateDir returns the folder that an empty StateDir means.
func DefaultStateDir() (string, error) { return userdir.State() }
