package harness

import (
	"context"
	"encoding/json"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/zap"

	"github.com/troupe/troupe/actors"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/supervisor"
)

// Config configures a [Harness] or a [Client]. Only Launch is required; zero
// means the default, given in parentheses.
type Config struct {
	// Launch says how to start a runtime.
	Launch Launch

	// Workspace is where the agent works (Launch.Dir, else the current directory).
	Workspace string
	// Provider ("deepseek-official") and Model ("deepseek-flash") choose the model.
	Provider, Model string
	// ReasoningEffort and MaxTokens, the cap on one reply, go to the runtime if set.
	ReasoningEffort string
	MaxTokens       int
	// Endpoint is where and how the model is called. Its BaseURL and APIKey default to
	// those in the Launch, and then to DEEPSEEK_BASE_URL and DEEPSEEK_API_KEY.
	// dsh refuses its ContextWindow. A stock runtime calls its model itself, and refuses all of it.
	Endpoint Endpoint
	// Store (the state folder) keeps the bundled runtime's conversations. Replicas that
	// share one can each take any conversation's next turn. Other runtimes refuse it.
	Store store.Store

	// Runtimes (1) is how many processes take new sessions. They start as load needs them.
	// The bundled runtime has no process, and one of it uses all the cores.
	Runtimes int
	// MaxRunsPerRuntime (64, or 50,000 on the bundled runtime) bounds the runs in flight on
	// one runtime. The rest wait their turn. Above 64, the defaults allow one run for
	// every 8 files that the host may have open. Unless it is set, the bundled runtime's
	// agents run at most 16 commands at once for each core, but at least 64 × Runtimes.
	MaxRunsPerRuntime int
	// RecycleAfter is how many sessions a process is given before a fresh one takes
	// over (300, or 30,000 if it can close sessions; the bundled runtime needs none). A process that fails
	// five runs in a row by its own fault is replaced too. Negative means neither. With the
	// old ones that are draining, there are at most 3×Runtimes+1 processes.
	RecycleAfter int

	// InitializeTimeout (30 s) bounds the handshake.
	InitializeTimeout time.Duration
	// RequestTimeout (60 s) bounds other requests, and the wait for a prompt's
	// receipt. It does not bound a run: the run's context does.
	RequestTimeout time.Duration
	// ShutdownTimeout (1 s), EOFGrace (6 s) and TermGrace (3 s) are how long a
	// process gets after the shutdown request, the end of its stdin, and SIGTERM.
	ShutdownTimeout, EOFGrace, TermGrace time.Duration
	// A process that has work and is silent for ProbeAfter (15 s) is probed. If it
	// stays silent for ProbeTimeout (15 s), it is replaced.
	ProbeAfter, ProbeTimeout time.Duration
	// AbandonGrace (30 s) is how long a process that cannot cancel may work only on
	// cancelled runs, before it is stopped. It is not stopped if that would lose a conversation.
	AbandonGrace time.Duration
	// SubagentGrace (10 s) is how long a run waits for a subagent that is neither
	// running nor reported finished.
	SubagentGrace time.Duration
	// SessionIdle (5 min) is how long an idle conversation stays open, on a runtime
	// that can close and resume it.
	SessionIdle time.Duration

	// Restart says how a failed runtime is restarted.
	Restart RestartPolicy
	// Limits bounds memory.
	Limits Limits

	// Sandbox is what an agent's built-in tools may do. The zero value is safe.
	// On Linux, dsh needs bubblewrap for it. A stock runtime refuses it.
	Sandbox Sandbox
	// NoSandbox runs those tools unconfined and with all the host's variables but the
	// key and TROUPE_STORE. It is for hosts that are themselves confined, one to a tenant.
	NoSandbox bool
	// KeepDaemons lets processes that tools started outlive their session and their runtime.
	// dsh refuses it.
	KeepDaemons bool

	// AgentFor returns the agent of a submitted run, each time that this Harness is about to work on it: see [Session.Submit].
	// It must obey ctx, which ends after 30 s. After an error the run is left to other replicas, and fails if none takes it in 10 minutes.
	AgentFor func(ctx context.Context, run RunInfo) (Agent, error)

	// OnApproval decides whether a tool call may run, and OnQuestion answers the agent's
	// questions, for which it gets a tool.
	// An error or a panic is a refusal. Each call has its own goroutine,
	// and ctx ends when the answer is no longer wanted. It has the values of the
	// run's context. A runtime that would not ask fails its start with errors.ErrUnsupported.
	OnApproval func(ctx context.Context, approval Approval) (allow bool, err error)
	OnQuestion func(ctx context.Context, sessionID string, questions []Question) ([]Answer, error)
	// OnRequest answers any other request from the runtime, in the same way.
	OnRequest func(ctx context.Context, method string, params json.RawMessage) (result any, err error)

	// Logger (silent) gets a line for each lifecycle event. It must not block.
	Logger *zap.Logger
	// TracerProvider and MeterProvider (none) get a Harness's spans and metrics.
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
}

// A Launch says how to start a runtime. Packages bundled and dsh return one. It is [messages.Launch].
//
//	Command  string
//	Args     []string
//	Dir      string   // the process's directory; empty means the host's
//	Env      []string // as in os/exec: nil inherits the host's variables
//	AddEnv   []string // "NAME=value" pairs that are added to Env
//	StateDir string   // the bundled runtime's state, dsh's home, or where stock runtimes claim their logs
//
//	Hosted          bool   // it is the bundled runtime, whose model and tools the host runs
//	Plugin          bool   // it is the official dsh, which Troupe runs with its plugin
//	APIKey, BaseURL string // for those two
//	Private         []string // folders that their tools never reach, like StateDir
//
//	String() string // like GoString, it shows only the command line
type Launch = messages.Launch

// An Endpoint is a server that speaks streaming chat completions, or for dsh the
// Messages API, and how to call it. Zero means the default. It is [messages.Endpoint].
//
//	BaseURL, APIKey   string
//	Headers           map[string]string // as secret as the key; "Authorization" or "api-key" can take its place
//	HTTPClient        *http.Client  // one that obeys HTTPS_PROXY
//	ContextWindow     int           // 1,000,000 tokens, or what the server reports
//	MaxWait           time.Duration // 10 min: how long a call waits out 429 and 503
//	MaxCalls          int           // no bound: calls at once
//	RequestsPerMinute int           // no bound
//	TokensPerMinute   int           // no bound
//
//	Check() error
//	HasKey() bool
//	Equal(Endpoint) bool
//	String() string // like GoString, it shows no key or password
type Endpoint = messages.Endpoint

// A Sandbox widens or narrows what a session's tools may do. With the zero value
// they write only to the working directory, read only that and the system's
// programs, get none of the host's secrets, and reach no network. It is [messages.Sandbox].
//
//	ReadOnly   bool     // no writing to the working directory
//	Network    bool     // the host's network, its loopback included
//	ReadPaths  []string // further files and folders to read
//	WritePaths []string // and to write
//	Env        []string // further variables: "NAME=value", or "NAME" for the host's value
//
//	PackageCaches bool // the packages that the user has downloaded, read-only
//
//	AllowHosts   []string // the only hosts to reach, through a proxy: "example.com", "*.example.com:8443"
//	MaxMemory    int64    // half of the machine's: the bytes of a session's processes
//	MaxProcesses int      // 1,024 or more: its processes and threads
//	MaxTemp      int64    // 10 GiB: its home and temporary folder
type Sandbox = messages.Sandbox

// Limits bounds memory. Zero means the default. It is [actors.Limits].
//
//	FrameBytes     int // 64 MiB: one line from the runtime, and so one prompt
//	HistoryBytes   int // 256 MiB: the notifications that one run keeps
//	BacklogBytes   int // 256 MiB: what a subscription or an observer has yet to read
//	ReadAheadBytes int // 1 MiB: frames that are read but not yet routed
//	StderrLines    int // 400, and
//	StderrBytes    int // 64 KiB: the end of stderr that errors carry
//	QueuedRuns     int // 100,000: runs that wait
type Limits = actors.Limits

// A RestartPolicy says how a failed runtime is restarted. Zero means the default. It is [supervisor.Policy].
//
//	MinBackoff   time.Duration // 100 ms: the first delay, which doubles up to
//	MaxBackoff   time.Duration // 10 s
//	HealthyAfter time.Duration // 30 s: being ready this long resets the count of failures
//	Attempts     int           // 3: failed starts in a row before waiting callers get the error
//	Budget       int           // no limit: restarts in a row before the Harness closes
//
//	Resolve() (RestartPolicy, error)    // checks it, and fills in the defaults
//	Backoff(failures int) time.Duration
type RestartPolicy = supervisor.Policy
