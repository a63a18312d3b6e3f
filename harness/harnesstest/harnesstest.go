// Package harnesstest has a scripted model and a fake runtime for tests. Neither needs a network or a key.
//
// # A scripted model
//
// To test code that uses agents, tools, typed answers, approvals, steering, budgets or
// stored conversations, script a [Model], and use [Model.Launch] in place of bundled.Launch:
//
//	model := harnesstest.NewModel(func(call *harnesstest.ModelCall) { call.Say(call.Prompt()) })
//	defer model.Close()
//	h, err := harness.New(harness.Config{Launch: model.Launch(t.TempDir())})
//
// # A fake runtime
//
// To test how code copes with a stock runtime's traffic and its faults, script a [Runtime].
// It is the program itself, started again, so call [Main] first in TestMain or main:
//
//	func TestMain(m *testing.M) {
//		harnesstest.Main()
//		os.Exit(m.Run())
//	}
//
// Register the script in a package-level variable:
//
//	var echo = harnesstest.Register("echo", harnesstest.Runtime{
//		Turn: func(t *harnesstest.Turn) { t.Say(t.Prompt) },
//	})
//
// Then use [Fake.Launch] or [Fake.Stock] as the Config's Launch. These scripts run in the subprocess,
// so a fault is plain Go: os.Exit(3), os.Stdout.Close(), select {}. To synchronize
// with the test, a script calls [Turn.Ask] and the test answers in Config.OnRequest.
package harnesstest

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/troupe/troupe/harness"
)

// ErrServe is what an Intercept returns to have a request served as usual.
var ErrServe = errors.New("serve as usual")

// A Runtime scripts a fake. Like a stock runtime, it cannot cancel or close, and a run with
// an Agent, a typed answer or a budget gives errors.ErrUnsupported: use [Model.Launch] for those.
type Runtime struct {
	// Boot runs first in each process, before stdin is read.
	Boot func()
	// Turn plays the model and its tools for one prompt. Sessions run
	// concurrently. If nil, the fake echoes the prompt.
	Turn func(*Turn)
	// Intercept sees each request and notification first, on a goroutine of its
	// own. What it returns is the response, unless that is [ErrServe].
	Intercept func(method string, params json.RawMessage) (result any, err error)

	// NoDeltas sends each message whole, without deltas. [Fake.Stock] implies it.
	NoDeltas bool
	// LateResponse answers a prompt only after its session has gone idle.
	LateResponse bool
	// IgnoreEOF keeps the process running when stdin ends.
	IgnoreEOF bool
}

// A Fake is a registered [Runtime].
type Fake struct{ name string }

// flag begins the first argument of a subprocess, which says which fake it is.
const flag = "-troupe.fake="

// homeFlag begins the last argument of a fake that [Fake.Stock] starts.
const homeFlag = "-troupe.home="

var (
	registered = map[string]Runtime{}
	mainCalled bool
)

// Register names a script. Call it before [Main], in both the program and its subprocess.
func Register(name string, script Runtime) Fake {
	if _, taken := registered[name]; taken {
		panic("harnesstest: two fakes are named " + name)
	}
	registered[name] = script
	return Fake{name}
}

// Launch returns how to start the fake. Scripts can read env, "NAME=value" pairs, with os.Getenv.
//
// It stores nothing, so it cannot resume a session. Its handshake announces
// approvals and questions, which a script asks for with [Turn.Ask].
func (f Fake) Launch(env ...string) harness.Launch { return launchSelf(flag+f.name, env...) }

// Stock is [Fake.Launch] for a fake that answers as the official dsh does without Troupe's plugin. It announces
// nothing and sends no deltas. It stores and locks its sessions in the folder home, and resumes them.
func (f Fake) Stock(home string, env ...string) harness.Launch {
	launch := f.Launch(env...)
	launch.Args = append(launch.Args, homeFlag+home)
	return launch
}

func launchSelf(arg string, env ...string) harness.Launch {
	self, err := os.Executable()
	if err != nil {
		panic(fmt.Errorf("harnesstest: %w", err))
	}
	if !mainCalled {
		panic("harnesstest: call harnesstest.Main first in TestMain or main")
	}
	// The race detector would delay every exit by a second.
	noExitDelay := "GORACE=atexit_sleep_ms=0 " + os.Getenv("GORACE")
	return harness.Launch{Command: self, Args: []string{arg}, AddEnv: append([]string{noExitDelay}, env...)}
}

// Main serves the protocol and exits, if this process was launched as a fake. Otherwise it returns.
func Main() {
	mainCalled = true
	if len(os.Args) < 2 {
		return
	}
	name, isFake := strings.CutPrefix(os.Args[1], flag)
	if !isFake {
		return
	}
	script, ok := registered[name]
	if !ok {
		fmt.Fprintf(os.Stderr, "harnesstest: no fake is registered as %q\n", name)
		os.Exit(2)
	}
	var stored *home
	if dir, isStock := strings.CutPrefix(os.Args[len(os.Args)-1], homeFlag); isStock {
		stored, script.NoDeltas = &home{dir}, true
	}
	serve(script, stored)
}
