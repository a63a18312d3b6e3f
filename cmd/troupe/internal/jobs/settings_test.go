package jobs

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/must"
)

// withRepos returns a folder that holds the folders a and b, and the file f.
func withRepos(t *testing.T) string {
	dir := t.TempDir()
	must.OK(t, os.Mkdir(filepath.Join(dir, "a"), 0o700))
	must.OK(t, os.Mkdir(filepath.Join(dir, "b"), 0o700))
	must.OK(t, os.WriteFile(filepath.Join(dir, "f"), nil, 0o600))
	return dir
}

func TestASessionKeepsTheSettingsOfItsFirstJob(t *testing.T) {
	dir := withRepos(t)
	jobs := read(t, "j", "prompt,session,Workspace,model,timeout\np,s,a,m,90\nq,s,,,2m\nr,s,./a/,m,\nt,,,,", Options{Dir: dir})
	for i, timeout := range []time.Duration{90 * time.Second, 2 * time.Minute, 0} {
		must.Equal(t, jobs[i].Workspace, filepath.Join(dir, "a"))
		must.Equal(t, jobs[i].Model, "m")
		must.Equal(t, jobs[i].Timeout, timeout)
	}
	must.Equal(t, jobs[3].Workspace+jobs[3].Model, "")
}

func TestTheCaseOfASettingDoesNotMatter(t *testing.T) {
	const text = `{"prompt":"p","Workspace":"a","MODEL":"m","Timeout":5E+00,"_model":"x"}`
	dir := withRepos(t)
	job := read(t, "j", text, Options{Dir: dir})[0]
	must.Equal(t, fmt.Sprintln(job.Workspace, job.Model, job.Timeout), filepath.Join(dir, "a")+" m 5s\n")
	must.Equal(t, read(t, "j", text, Options{Dir: dir, DataFields: []string{"model"}})[0].Model, "")
}

func TestATimeoutThatCanOnlyBeAFraction(t *testing.T) {
	for written, want := range map[string]time.Duration{`1.200`: 1200, `"1.200s"`: 1200, `"0.500"`: 500, `"1.25"`: 1250} {
		must.Equal(t, read(t, "j", `{"prompt":"p","timeout":`+written+"}", Options{})[0].Timeout, want*time.Millisecond)
	}
}

func TestBadSettingsNameTheirLines(t *testing.T) {
	dir := withRepos(t)
	for fields, says := range map[string]string{
		`"workspace":"c"`:               "the workspace, which starts from the jobs file's folder",
		`"workspace":"f"`:               "the workspace " + filepath.Join(dir, "f") + " is not a folder",
		`"timeout":"soon"`:              `"timeout" is "soon"`,
		`"timeout":"1.200"`:             `"timeout" is "1.200", which could be 1200s or 1.200s`,
		`"timeout":0`:                   `"timeout" is "0"`,
		`"timeout":"-1s"`:               `"timeout" is "-1s"`,
		`"model":{"name":"m"}`:          `"model" is not a string or a number; if it is only data, add --data-field model`,
		`"model":"Model T"`:             `"model" is "Model T"`,
		`"session":"s","workspace":"b"`: `the session "s" starts on line 1 with another workspace`,
		`"session":"s","model":"m"`:     `the session "s" starts on line 1 with another workspace or model`,
	} {
		text := `{"prompt":"p","session":"s","workspace":"a"}` + "\n" + `{"prompt":"q",` + fields + "}"
		must.Contain(t, refusal("j", text, Options{Dir: dir}), "j, line 2: "+says)
	}
}

func TestOnlyTheWorkspacesThatWillBeUsedHereMustExist(t *testing.T) {
	dir := withRepos(t)
	must.Equal(t, len(read(t, "j", "prompt,workspace\np,a\nq,c", Options{Dir: dir, Limit: 1})), 1)
	absent := filepath.Join(dir, "c")
	must.Equal(t, read(t, "j", "prompt,workspace\np,"+absent, Options{Remote: true})[0].Workspace, absent)
	must.Contain(t, refusal("j", "prompt,workspace\np,a", Options{Remote: true}), "must be an absolute path")
}

func TestADataFieldSetsNothing(t *testing.T) {
	const text = `{"id":"","prompt":"p","model":"gpt-4","session":"s","patch":"x"}`
	job := read(t, "j", text, Options{DataFields: []string{"id", "model", "session"}})[0]
	must.Equal(t, job.ID.String()+job.Model+job.Session, "1")
	must.Equal(t, string(job.Input), text)
}

func TestHash(t *testing.T) {
	hash := func(fields string) string {
		return read(t, "j", `{"prompt":"a"`+fields+"}", Options{Dir: withRepos(t)})[0].Hash()
	}
	const released = "7361a6f4b374745deaf896ac72887d55"
	must.Equal(t, hash(`,"timeout":5,"note":"x"`), released)
	must.Equal(t, hash(`,"workspace":"a"`), hash(`,"workspace":"a"`)) // in two folders, as after a move
	distinct := map[string]bool{released: true}
	for _, fields := range []string{`,"workspace":"a"`, `,"workspace":"b"`, `,"model":"a"`, `,"session":"a"`} {
		distinct[hash(fields)] = true
	}
	must.Equal(t, len(distinct), 5)
}
