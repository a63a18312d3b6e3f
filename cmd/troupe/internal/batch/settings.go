package batch

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"github.com/troupe/troupe/cmd/troupe/internal/jobs"
)

// Settings hold the batch's flags that change a job's answer or its check, by name. Each row
// has them, so that a resumed batch can tell that they have changed. No value is empty.
type Settings map[string]string

// The settings that this package reads.
const (
	SettingModel     = "model"
	SettingWorkspace = "workspace"
	SettingSetup     = "setup"
	SettingCheck     = "check"
	SettingFields    = "fields" // a job's, if a setup or a check gets them
)

// Digest returns a setting's value for text that may be long or secret. It is empty if text is.
func Digest(text string) string {
	if text == "" {
		return ""
	}
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(text)))
}

// of returns the settings of one job. They lack those that it has values of its own for.
func (s Settings) of(job jobs.Job) Settings {
	own := maps.Clone(s)
	if job.Model != "" {
		delete(own, SettingModel)
	}
	if job.Workspace != "" {
		delete(own, SettingWorkspace)
	}
	if job.Input != nil && s[SettingSetup]+s[SettingCheck] != "" {
		own[SettingFields] = Digest(string(job.Input))
	}
	return own
}

// Changed returns the names of the settings in which now differs from a row that one of all has succeeded with.
// Rows of the first release have no settings: for those, the names in unrecorded are taken to be unchanged.
func (h *History) Changed(all []jobs.Job, now Settings, unrecorded []string) []string {
	changed := map[string]bool{}
	for _, job := range all {
		if !h.Succeeded(job) {
			continue
		}
		row, own := h.Row(job.ID.String()), now.of(job)
		for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(own)), maps.Keys(row.Settings)) {
			if own[name] != row.Settings[name] && (row.Settings != nil || !slices.Contains(unrecorded, name)) {
				changed[name] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(changed))
}
