package host

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/zap"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/environ"
	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/wire"
)

// Config is the part of harness.Config that the drivers need.
type Config struct {
	Launch                                      messages.Launch
	Workspace, Provider, Model, ReasoningEffort string
	MaxTokens                                   int
	Endpoint                                    messages.Endpoint
	Store                                       store.Store

	Sandbox                messages.Sandbox
	NoSandbox, KeepDaemons bool
	// MaxCommands bounds the commands that the bundled runtime's agents run at once, unless it is zero.
	MaxCommands int

	OnApproval func(context.Context, wire.Approval) (bool, error)
	OnQuestion func(ctx context.Context, sessionID string, questions []wire.Question) ([]wire.Answer, error)
	OnRequest  func(ctx context.Context, method string, params json.RawMessage) (any, error)

	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
	Logger         *zap.Logger // may be nil

	hasWorkspace bool // the program has set Workspace
}

// DefaultModel is the model of a Config that names none.
const DefaultModel = "deepseek-flash"

// resolve checks c, makes its paths absolute and chooses its store.
func (c *Config) resolve() error {
	return errors.Join(c.resolvePaths(), c.resolveModel(), c.checkEndpoint(), c.resolveStore(), c.resolveSandbox())
}

func (c *Config) resolveModel() error {
	c.Provider, c.Model = cmp.Or(c.Provider, wire.HostedProvider), cmp.Or(c.Model, DefaultModel)
	switch {
	case c.MaxTokens < 0:
		return errors.New("MaxTokens is negative")
	case int64(c.MaxTokens) >= 1<<53:
		return errors.New("MaxTokens is over 2^53-1")
	case c.Launch.Hosted && c.Provider != wire.HostedProvider:
		return fmt.Errorf("%w: the bundled runtime has no Provider %q: name the server in Endpoint", errors.ErrUnsupported, c.Provider)
	}
	return nil
}

// isStock reports whether the runtime calls its model and confines its tools by itself.
func (c *Config) isStock() bool { return !c.Launch.Hosted && !c.Launch.Plugin }

func (c *Config) resolvePaths() (err error) {
	launch := &c.Launch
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
	c.hasWorkspace = c.Workspace != ""
	if c.Workspace, err = c.WorkingDir(cmp.Or(c.Workspace, launch.Dir)); err != nil {
		return fmt.Errorf("%s: %w", "Workspace", err)
	}
	return nil
}

// WorkingDir checks a folder that tools will write to, and returns its absolute path.
func (c *Config) WorkingDir(path string) (string, error) {
	dir, err := ExistingDir(path)
	if err != nil || c.Launch.StateDir == "" {
		return dir, err
	}
	if disk.LiesIn(c.Launch.StateDir, dir) {
		return "", fmt.Errorf("%s contains the runtime's state folder %s, which tools must not reach: work in a narrower folder, or keep the state elsewhere", dir, c.Launch.StateDir)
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

// endpoint returns c.Endpoint, with the URL and the key that the Launch gives if it has none.
func (c *Config) endpoint() messages.Endpoint {
	e := c.Endpoint
	e.BaseURL = cmp.Or(e.BaseURL, c.Variable(environ.BaseURL, c.Launch.BaseURL))
	if e.Headers = maps.Clone(e.Headers); !e.HasKey() {
		e.APIKey = c.Variable(environ.APIKey, c.Launch.APIKey)
	}
	return e
}

// Variable returns the value that the Launch gives a variable, with own between its Env and its AddEnv.
func (c *Config) Variable(name, own string) string {
	env := c.Launch.Env
	if env == nil {
		env = []string{name + "=" + os.Getenv(name)}
	}
	if own != "" {
		env = []string{name + "=" + own}
	}
	for _, pair := range slices.Backward(slices.Concat(env, c.Launch.AddEnv)) {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}

// HostOnly names the variables that neither a runtime nor its tools get.
func (c *Config) HostOnly() []string {
	if c.isStock() {
		return []string{environ.Store}
	}
	return environ.Secrets()
}

// toolEnviron returns the variables that a sandbox chooses from.
func (c *Config) toolEnviron() []string {
	pairs := c.Launch.Env
	if pairs == nil {
		pairs = os.Environ()
	}
	return environ.Without(slices.Concat(pairs, c.Launch.AddEnv), c.HostOnly())
}

// ErrContextWindowOnDsh refuses a setting that dsh has only for a whole process, and together with others.
var ErrContextWindowOnDsh = fmt.Errorf("%w: dsh takes no Endpoint.ContextWindow: give the model's window in a patch of its row llm-deepseek", errors.ErrUnsupported)

func (c *Config) checkEndpoint() error {
	if c.isStock() {
		if !c.Endpoint.Equal(messages.Endpoint{}) {
			return fmt.Errorf("%w: a stock runtime calls its model itself, so it takes no Endpoint", errors.ErrUnsupported)
		}
		return nil
	}
	if c.Launch.Plugin && c.Endpoint.ContextWindow != 0 {
		return ErrContextWindowOnDsh
	}
	if err := c.endpoint().Check(); err != nil {
		return fmt.Errorf("in Endpoint, or %s and %s: %w", environ.BaseURL, environ.APIKey, err)
	}
	return nil
}

func (c *Config) resolveStore() error {
	switch {
	case !c.Launch.Hosted && c.Store != nil:
		return fmt.Errorf("%w: Store is for the bundled runtime; any other keeps its logs itself", errors.ErrUnsupported)
	case !c.Launch.Hosted, c.Store != nil:
	case c.Launch.StateDir == "":
		return errors.New("the bundled runtime needs a Store, or a Launch.StateDir")
	default:
		c.Store = store.NewFolder(c.Launch.StateDir)
	}
	return nil
}

// resolveSandbox checks the policy, and makes its paths absolute.
func (c *Config) resolveSandbox() (err error) {
	if c.isStock() && (c.NoSandbox || !reflect.DeepEqual(c.Sandbox, messages.Sandbox{})) {
		return fmt.Errorf("%w: a stock runtime confines its tools itself, so it takes neither Sandbox nor NoSandbox", errors.ErrUnsupported)
	}
	if c.NoSandbox && c.Sandbox.ReadOnly {
		return errors.New("Sandbox.ReadOnly cannot hold with NoSandbox")
	}
	if err := sandbox.CheckSettings(sandbox.Options{Policy: c.Sandbox, Unconfined: c.NoSandbox}); err != nil {
		return err
	}
	if c.Sandbox, err = sandbox.Absolute(c.Sandbox); err != nil {
		return err
	}
	for _, path := range slices.Concat(c.Sandbox.ReadPaths, c.Sandbox.WritePaths) {
		if _, err := os.Stat(path); err != nil {
			return fmt.Errorf("a path in Sandbox: %w", err)
		}
	}
	return nil
}

// InitializeParams returns the handshake's request.
func (c *Config) InitializeParams() wire.InitializeParams {
	return wire.InitializeParams{
		Cwd: c.Workspace, Provider: c.Provider, Model: c.Model, MaxTokens: c.MaxTokens, ReasoningEffort: c.ReasoningEffort,
		ApprovalRequests: c.OnApproval != nil,
		Capabilities:     wire.ClientCapabilities{UserQuestions: c.OnQuestion != nil},
	}
}
