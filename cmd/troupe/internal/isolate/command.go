package isolate

import (
	"context"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/harness"
)

// Linux starts no program with a variable over 128 KiB, or, by default, with over 2 MiB of variables and arguments.
const (
	maxVariable  = 120 << 10
	maxVariables = 512 << 10
)

// A Result is how a setup or check command ended.
type Result struct {
	Passed bool `json:"passed"`
	// ExitCode is -1 after a signal or a timeout.
	ExitCode int `json:"exit_code"`
	// Output is the last 64,000 bytes of stdout and stderr together.
	Output   string `json:"output"`
	TimedOut bool   `json:"timed_out,omitzero"`
	// Score is the number in a "TROUPE_SCORE=0.75" that ends the output.
	Score *float64 `json:"score,omitzero"`
}

// readScore looks only at the end of the output, since what comes earlier may be from the agent's code.
func (r *Result) readScore() {
	const mark = "TROUPE_SCORE="
	output := strings.TrimSpace(r.Output)
	line := output[strings.LastIndexByte(output, '\n')+1:]
	text, found := strings.CutPrefix(line[max(0, strings.LastIndex(line, mark)):], mark) // earlier output may lack its newline
	if isProse := !strings.HasPrefix(line, mark) && strings.Contains(text, " "); !found || isProse || r.TimedOut {
		return
	}
	if score, err := strconv.ParseFloat(strings.TrimSpace(text), 64); err == nil && math.Abs(score) < 1e100 { // so that sums stay finite
		r.Score = &score
	} else {
		r.Passed, r.Output = false, r.Output+"\n[troupe] TROUPE_SCORE is not a number between -1e100 and 1e100\n"
	}
}

// run runs command in the agent's sandbox, unless its script is empty. More holds further variables.
func (w *Workspace) run(ctx context.Context, flag string, command harness.Command, job Job, more map[string]string) (*Result, error) {
	if command.Script == "" {
		return nil, nil
	}
	env, err := variables(command.Script, job, more)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	command.Script, command.Env, command.Timeout = "exec 2>&1; "+command.Script, env, w.all.cfg.Timeout
	r, err := w.all.cfg.Harness.Exec(ctx, command, slices.Concat(job.Options, w.Options())...)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	result := &Result{Passed: r.ExitCode == 0 && !r.TimedOut, ExitCode: r.ExitCode, Output: r.Stdout + r.Stderr, TimedOut: r.TimedOut}
	result.readScore()
	if !result.Passed && r.Hint != "" {
		result.Output += "\n[troupe] " + r.Hint + "\n"
	}
	return result, nil
}

var notInName = regexp.MustCompile(`[^A-Z0-9]`)

// variables describes job. What no variable can hold is left out, which is an error if script names it.
func variables(script string, job Job, more map[string]string) (env []string, err error) {
	values, problems := map[string]string{}, map[string]string{}
	for field, value := range job.Fields {
		name := "TROUPE_JOB_" + notInName.ReplaceAllString(strings.ToUpper(field), "_")
		if other, ok := values[name]; ok && other != value {
			problems[name] = "two of the job's fields have that name"
		}
		values[name] = value
	}
	values["TROUPE_JOB_ID"], problems["TROUPE_JOB_ID"] = job.ID, ""
	maps.Copy(values, more)

	named, size := regexp.MustCompile(`\bTROUPE_\w+`).FindAllString(script, -1), 0
	for i, name := range slices.Concat(named, slices.Sorted(maps.Keys(values))) { // the named ones first, so that they have room
		value, isLeft := values[name]
		if delete(values, name); !isLeft {
			continue
		}
		entry := name + "=" + value
		switch {
		case strings.Contains(entry, "\x00"):
			problems[name] = "its value has a NUL byte"
		case len(entry) > maxVariable:
			problems[name] = fmt.Sprintf("its value is over %d KiB", maxVariable>>10)
		case size+len(entry) > maxVariables:
			problems[name] = fmt.Sprintf("the variables are over %d KiB together", maxVariables>>10)
		}
		if problems[name] == "" {
			env, size = append(env, entry), size+len(entry)
		} else if i < len(named) {
			return nil, fmt.Errorf("cannot set $%s: %s", name, problems[name])
		}
	}
	return env, nil
}
