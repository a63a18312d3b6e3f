package host

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/environ"
	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/wire"
)

// DefaultModel is the model of a Config that names none.
const DefaultModel = "deepseek-flash"

// Resolve checks h, makes its paths absolute, and fills in all that is left empty.
// An error names the field of harness.Config.
func (h *Host) Resolve(telemetry model.Options) (err error) {
	if err := errors.Join(h.resolvePaths(), h.resolveModel(), h.resolveEndpoint(), h.resolveStore(), h.resolveSandbox()); err != nil {
		return err
	}
	h.ApprovalRequests, h.Capabilities.UserQuestions = h.Handlers[wire.MethodApproval] != nil, h.Handlers[wire.MethodQuestion] != nil
	h.WorkRoots = h.workRoots()
	if h.isStock() {
		telemetry.Meter = nil
	}
	if h.Client, err = model.NewClient(telemetry); err != nil {
		return fmt.Errorf("MeterProvider: %w", err)
	}
	return nil
}

func (h *Host) resolveModel() error {
	h.Provider, h.Model = cmp.Or(h.Provider, wire.HostedProvider), cmp.Or(h.Model, DefaultModel)
	switch {
	case h.MaxTokens < 0:
		return errors.New("MaxTokens is negative")
	case int64(h.MaxTokens) >= 1<<53:
		return errors.New("MaxTokens is over 2^53-1")
	case h.Launch.Hosted && h.Provider != wire.HostedProvider:
		return fmt.Errorf("%w: the bundled runtime has no Provider %q: name the server in Endpoint", errors.ErrUnsupported, h.Provider)
	}
	return nil
}

// isStock reports whether the runtime calls its model and confines its tools by itself.
func (h *Host) isStock() bool { return !h.Launch.Hosted && !h.Launch.Plugin }

func (h *Host) resolvePaths() (err error) {
	launch := &h.Launch
	launch.Args, launch.Env, launch.AddEnv = slices.Clone(launch.Args), slices.Clone(launch.Env), slices.Clone(launch.AddEnv)
	switch {
	case launch.Hosted && (launch.Command != "" || len(launch.Args) > 0):
		return errors.New("the bundled runtime has no process, so its Launch takes no Command or Args")
	case launch.Command == "" && !launch.Hosted:
		return errors.New("Launch.Command is empty")
	case launch.Plugin && (launch.StateDir == "" || launch.Hosted):
		return errors.New("Launch.Plugin needs a StateDir, and cannot go with Hosted")
	}
	if i := slices.IndexFunc(launch.AddEnv, func(pair string) bool { return strings.Index(pair, "=") < 1 }); i >= 0 {
		return fmt.Errorf("Launch.AddEnv[%d] is not NAME=value", i)
	}
	if launch.Dir != "" {
		if launch.Dir, err = ExistingDir(launch.Dir); err != nil {
			return fmt.Errorf("Launch.Dir: %w", err)
		}
	}
	if launch.StateDir != "" {
		if launch.StateDir, err = filepath.Abs(launch.StateDir); err != nil {
			return fmt.Errorf("Launch.StateDir: %w", err)
		}
	}
	h.hasWorkspace = h.Cwd != ""
	if h.Cwd, err = h.WorkingDir(cmp.Or(h.Cwd, launch.Dir)); err != nil {
		return fmt.Errorf("%s: %w", "Workspace", err)
	}
	return nil
}

// WorkingDir checks a folder that tools will write to, and returns its absolute path.
func (h *Host) WorkingDir(path string) (string, error) {
	dir, err := ExistingDir(path)
	if err != nil || h.Launch.StateDir == "" {
		return dir, err
	}
	if disk.LiesIn(h.Launch.StateDir, dir) {
		return "", fmt.Errorf("%s contains the runtime's state folder %s, which tools must not reach: work in a narrower folder, or keep the state elsewhere", dir, h.Launch.StateDir)
	}
	return dir, nil
}

// ExistingDir returns the absolute path of a folder, or an error if there is none.
func ExistingDir(path string) (string, error) {
	dir, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	info, err := os.Stat(dir)
	if err == nil && !info.IsDir() {
		err = fmt.Errorf("%s is not a directory", dir)
	}
	return dir, err
}

// variable returns the value that the Launch gives a variable, with own between its Env and its AddEnv.
func (h *Host) variable(name, own string) string {
	env := h.Launch.Env
	if env == nil {
		env = []string{name + "=" + os.Getenv(name)}
	}
	if own != "" {
		env = []string{name + "=" + own}
	}
	for _, pair := range slices.Backward(slices.Concat(env, h.Launch.AddEnv)) {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}

// HostOnly names the variables that neither a runtime nor its tools get.
func (h *Host) HostOnly() []string {
	if h.isStock() {
		return []string{environ.Store}
	}
	return environ.Secrets()
}

// ErrContextWindowOnDsh refuses a setting that dsh has only for a whole process, and together with others.
var ErrContextWindowOnDsh = fmt.Errorf("%w: dsh takes no Endpoint.ContextWindow: give the model's window in a patch of its row llm-deepseek", errors.ErrUnsupported)

// resolveEndpoint takes the URL and the key from the Launch, if the Endpoint has none.
func (h *Host) resolveEndpoint() error {
	e := &h.Endpoint
	switch {
	case h.isStock() && !e.Equal(messages.Endpoint{}):
		return fmt.Errorf("%w: a stock runtime calls its model itself, so it takes no Endpoint", errors.ErrUnsupported)
	case h.Launch.Plugin && e.ContextWindow != 0:
		return ErrContextWindowOnDsh
	}
	e.BaseURL = cmp.Or(e.BaseURL, h.variable(environ.BaseURL, h.Launch.BaseURL))
	if e.Headers = maps.Clone(e.Headers); !e.HasKey() {
		e.APIKey = h.variable(environ.APIKey, h.Launch.APIKey)
	}
	if err := e.Check(); err != nil && !h.isStock() {
		return fmt.Errorf("in Endpoint, or %s and %s: %w", environ.BaseURL, environ.APIKey, err)
	}
	return nil
}

func (h *Host) resolveStore() error {
	switch {
	case !h.Launch.Hosted && h.Store != nil:
		return fmt.Errorf("%w: Store is for the bundled runtime; any other keeps its logs itself", errors.ErrUnsupported)
	case !h.Launch.Hosted, h.Store != nil:
	case h.Launch.StateDir == "":
		return errors.New("the bundled runtime needs a Store, or a Launch.StateDir")
	default:
		h.Store = store.NewFolder(h.Launch.StateDir)
	}
	return nil
}

// resolveSandbox checks the policy, and adds what the Launch says of the tools' variables and folders.
func (h *Host) resolveSandbox() (err error) {
	box := &h.Sandbox
	if h.isStock() && (box.Unconfined || !reflect.DeepEqual(box.Policy, messages.Sandbox{})) {
		return fmt.Errorf("%w: a stock runtime confines its tools itself, so it takes neither Sandbox nor NoSandbox", errors.ErrUnsupported)
	}
	if box.Unconfined && box.Policy.ReadOnly {
		return errors.New("Sandbox.ReadOnly cannot hold with NoSandbox")
	}
	if err := sandbox.CheckSettings(*box); err != nil {
		return err
	}
	if box.Policy, err = sandbox.Absolute(box.Policy); err != nil {
		return err
	}
	for _, path := range slices.Concat(box.Policy.ReadPaths, box.Policy.WritePaths) {
		if _, err := os.Stat(path); err != nil {
			return fmt.Errorf("a path in Sandbox: %w", err)
		}
	}
	if box.Environ = h.Launch.Env; box.Environ == nil {
		box.Environ = os.Environ()
	}
	box.Environ = environ.Without(slices.Concat(box.Environ, h.Launch.AddEnv), h.HostOnly())
	box.Private = append(slices.Clone(h.Launch.Private), h.Launch.StateDir)
	return nil
}
