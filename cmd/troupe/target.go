package main

import (
	"cmp"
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
	capacity int              // how many runs to submit at a time

	// These are only for the bundled runtime or dsh on this machine.
	saved  *conversations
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

	jobsHaveModels bool // some job of the batch names its own model

	// The method check sets each model's price. The key "" is for the runs that name no model.
	prices map[string]*batch.Price
}

func (f *targetFlags) register(cmd *cobra.Command) {
	f.cmd = cmd
	set := cmd.Flags()
	set.DurationVar(&f.timeout, "timeout", 0, "time limit for each prompt, such as 90s or 10m (default none)")
	set.IntVar(&f.jobTokens, "job-tokens", 0, "fail a prompt that uses more than `N` tokens")
	set.StringArrayVar(&f.priceList, "price", nil, "show costs, from the `PRICES` of a million tokens: [MODEL=]INPUT,CACHED,OUTPUT, such as 0.28,0.028,0.42 (repeatable)")
	f.agent.register(cmd)
	f.runtime.register(cmd)
	f.cluster.register(cmd)
}

// changed returns the first of these flags that is set, with its dashes, or "" if none is.
func (f *targetFlags) changed(names ...string) string { return givenFlag(f.cmd.Flags(), names...) }

// check refuses what the flags' target cannot do, and starts nothing.
func (f *targetFlags) check() error {
	if err := f.checkRuntime(); err != nil {
		return err
	}
	if err := f.refuseOnStock(f.changed(append(flagNames(f.agent.set), "job-tokens")...)); err != nil {
		return err
	}
	if err := f.agent.check(); err != nil {
		return usageError{err}
	}
	return f.parsePrices()
}

// modelFlags are the runtime's flags that an Agent can take to a cluster's nodes.
var modelFlags = []string{"model", "reasoning-effort", "max-tokens"}

func (f *targetFlags) checkRuntime() error {
	const notForClients = "has no effect on a cluster: give it to 'troupe node'"
	if !f.cluster.chosen() {
		return f.runtime.check()
	}
	if len(f.runtime.command) > 0 {
		return usagef("a command after -- %s", notForClients)
	}
	return refuseFlags(f.runtime.set, notForClients, flagNames(f.runtime.set, modelFlags...)...)
}

// refuseOnStock refuses the flag or field named what, unless that is empty, if [runtimeFlags.usesStock].
func (f *targetFlags) refuseOnStock(what string) error {
	if what == "" || !f.runtime.usesStock() {
		return nil
	}
	return usagef("%s is for the bundled runtime and dsh only, not for --fake or a command after --", what)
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
			return usagef("--price: %w", err)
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
func (f *targetFlags) open(a *app, parallel int) (_ *target, err error) {
	t, c, onDsh := &target{capacity: parallel}, &f.runtime.config, f.runtime.choice.dsh
	if f.cluster.chosen() {
		if t.Runner, onDsh, err = f.cluster.runner(a); err != nil {
			return nil, err
		}
	} else {
		if t.local, err = f.runtime.start(a, parallel); err != nil {
			return nil, err
		}
		t.Runner, t.capacity = t.local, min(parallel, t.local.Capacity())
		if !f.runtime.usesStock() {
			t.saved, t.moveTo = &conversations{t.local, c.Store}, c.Workspace
		}
	}
	if onDsh {
		if err := f.checkAgentOnDsh(a); err != nil {
			return nil, err
		}
	}
	if t.agent, err = f.agent.open(a); err != nil {
		return nil, err
	}
	if g := t.agent; t.local == nil && f.changed(modelFlags...) != "" {
		g.fromFlags, g.Model, g.ReasoningEffort, g.MaxTokens = true, c.Model, c.ReasoningEffort, c.MaxTokens
	}
	return t, nil
}

// checkAgentOnDsh refuses a flag that needs a [harness.Agent], since that would replace dsh's own agent, unless the user describes another.
func (f *targetFlags) checkAgentOnDsh(a *app) error {
	if f.changed("temperature") != "" {
		return usagef("--temperature cannot apply to dsh: leave it out, or use the bundled runtime")
	}
	if f.changed("instructions", "instructions-file", "tools") != "" {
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
