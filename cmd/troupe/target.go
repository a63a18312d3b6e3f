package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/host"
)

// A target is where prompts run, on this machine or on a cluster, and the agent that answers them.
type target struct {
	harness.Runner
	agent    *agent
	local    *harness.Harness // nil on a cluster
	close    func() error
	onDsh    bool // some runs, at least, go to dsh
	capacity int  // how many runs to submit at a time

	// These are only for the bundled runtime or dsh on this machine.
	saved  conversations
	moveTo string // an explicit --workspace, which moves the conversations that get a turn
}

// targetFlags are what run and batch share.
type targetFlags struct {
	agent   agentFlags
	runtime runtimeFlags
	cluster clusterFlags

	cmd       *cobra.Command
	timeout   time.Duration
	jobTokens int
	priceList []string

	jobsHaveModels bool // a batch sets it

	// check sets this: each model's price, under "" for the runs that name no model.
	prices map[string]*batch.Price
}

func (f *targetFlags) register(cmd *cobra.Command) {
	f.cmd = cmd
	set := cmd.Flags()
	set.SortFlags = false
	set.DurationVar(&f.timeout, "timeout", 0, "time limit for each prompt, such as 90s or 10m (default none)")
	set.IntVar(&f.jobTokens, "job-tokens", 0, "fail a prompt that uses more than `N` tokens")
	set.StringArrayVar(&f.priceList, "price", nil, "show costs, from the `PRICES` of a million tokens: [MODEL=]INPUT,CACHED,OUTPUT (repeatable)")
	f.agent.register(cmd)
	f.runtime.register(cmd)
	f.cluster.register(cmd)
}

// changed returns the first of these flags that is set on the command line, with its dashes, or "" if none is.
func (f *targetFlags) changed(names ...string) string {
	for _, name := range names {
		if f.cmd.Flags().Changed(name) {
			return "--" + name
		}
	}
	return ""
}

// check refuses what the flags' target cannot do, and starts nothing. Command is what followed "--".
func (f *targetFlags) check(command []string) error {
	switch {
	case f.timeout < 0:
		return usagef("--timeout is negative")
	case f.changed("job-tokens") != "" && f.jobTokens < 1:
		return usagef("--job-tokens must be at least 1")
	}
	if err := f.refuseOnStock(command, cmp.Or(f.agent.given(), f.changed("job-tokens"))); err != nil {
		return err
	}
	if f.cluster.chosen() {
		if local := f.localOnly(command); local != "" {
			return usagef("%s has no effect on a cluster: give it to 'troupe node'", local)
		}
	}
	if err := f.runtime.check(command); err != nil {
		return err
	}
	if err := f.agent.check(); err != nil {
		return err
	}
	return f.parsePrices()
}

// refuseOnStock refuses what is named, if anything is, on a local stock runtime.
func (f *targetFlags) refuseOnStock(command []string, what string) error {
	if what == "" || f.cluster.chosen() || !f.runtime.usesStock(command) {
		return nil
	}
	return usagef("%s is for the bundled runtime and dsh only, not for --fake or a command after --", what)
}

// modelFlags are the runtime's flags that an Agent can take to a cluster's nodes.
var modelFlags = []string{"model", "reasoning-effort", "max-tokens"}

// localOnly names something on the command line that would not reach a cluster's nodes, or returns "".
func (f *targetFlags) localOnly(command []string) string {
	if len(command) > 0 {
		return "a command after --"
	}
	return cmp.Or(f.runtime.given(modelFlags...), f.runtime.store.given())
}

// model returns the model of the runs that name none, or "" if that is for a node to say.
func (f *targetFlags) model() string {
	if f.cluster.chosen() {
		return f.runtime.config.Model
	}
	return cmp.Or(f.runtime.config.Model, host.DefaultModel)
}

func (f *targetFlags) parsePrices() error {
	f.prices = map[string]*batch.Price{}
	for _, text := range f.priceList {
		equals := strings.LastIndex(text, "=")
		price, err := batch.ParsePrice(text[equals+1:])
		if err != nil {
			return usageError{fmt.Errorf("--price: %w", err)}
		}
		f.prices[cmp.Or(text[:max(0, equals)], f.model())] = &price
	}
	f.prices[""] = f.prices[f.model()]
	return nil
}

// needPrice refuses a run's model if others have a price and it has none, since the sums would be too low.
func (f *targetFlags) needPrice(model string) error {
	if len(f.priceList) == 0 || f.prices[model] != nil {
		return nil
	}
	if model = cmp.Or(model, f.model()); model == "" {
		return usagef("the nodes' model has no price: add --price INPUT,CACHED,OUTPUT")
	}
	return usagef("the model %s has no price: add --price %[1]s=INPUT,CACHED,OUTPUT", model)
}

// open returns the target that the flags choose, once they are checked.
func (f *targetFlags) open(a *app, command []string, parallel int) (*target, error) {
	t, err := f.connect(a, command, parallel)
	if err != nil {
		return nil, err
	}
	closeRunner := t.close
	if t.onDsh {
		if err := f.checkAgentOnDsh(a); err != nil {
			return nil, errors.Join(err, closeRunner())
		}
	}
	if t.agent, err = f.agent.open(a, f.runtime.config); err != nil {
		return nil, errors.Join(err, closeRunner())
	}
	if g, c := t.agent, &f.runtime.config; t.local == nil {
		g.InheritSandbox, g.always = true, g.always || f.changed(modelFlags...) != ""
		g.Model, g.ReasoningEffort, g.MaxTokens = c.Model, c.ReasoningEffort, c.MaxTokens
	}
	t.close = func() error {
		defer t.agent.close()
		return closeRunner()
	}
	return t, nil
}

// checkAgentOnDsh keeps a flag from replacing dsh's own agent unasked, which any [harness.Agent] does.
func (f *targetFlags) checkAgentOnDsh(a *app) error {
	if f.changed("temperature") != "" {
		return usagef("--temperature cannot apply to dsh: leave it out, or use the bundled runtime")
	}
	if f.agent.describesAgent() {
		a.stderr.notef("the agent of --instructions and --tools replaces dsh's own, with its prompt, skills and other tools")
		return nil
	}
	needsAgent := f.changed("max-steps", "mcp")
	if f.cluster.chosen() {
		needsAgent = cmp.Or(needsAgent, f.changed(modelFlags...))
	}
	if f.jobsHaveModels {
		needsAgent = cmp.Or(needsAgent, "a job's model")
	}
	if needsAgent == "" {
		return nil
	}
	return usagef("%s cannot apply to dsh's own agent: leave it out, or describe another agent with --instructions or --tools", needsAgent)
}

func (f *targetFlags) connect(a *app, command []string, parallel int) (*target, error) {
	if f.cluster.chosen() {
		t, err := f.cluster.dial(a.draining, a)
		if err == nil {
			t.capacity = parallel
		}
		return t, err
	}
	closeStore, err := f.runtime.openStore(a.draining, command)
	if err != nil {
		return nil, err
	}
	h, err := f.runtime.start(a, command, parallel)
	if err != nil {
		return nil, errors.Join(err, closeStore())
	}
	t := &target{Runner: h, local: h, close: func() error { return errors.Join(h.Close(), closeStore()) }, capacity: min(parallel, h.Capacity())}
	if f.runtime.usesStock(command) {
		return t, nil
	}
	t.saved, t.moveTo = inStore{f.runtime.config.Store}, f.runtime.config.Workspace
	if f.runtime.choice.isDsh() {
		t.saved, t.onDsh = &inRuntime{runner: h}, true
	}
	return t, nil
}
