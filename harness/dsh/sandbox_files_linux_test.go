package dsh_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"image/png"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

func contentOf(path string) string { return string(must.Get(os.ReadFile(path))) }

func (tr *trial) checkFileTools(t *testing.T) {
	s, readable, chat := tr.site, tr.readable+"/edits", tr.widened.Session("editor")
	edit := func(path, from, to string) string {
		return reply(t, chat, toolCall("edit", "file_path", path, "old_string", from, "new_string", to))
	}
	for _, dir := range []string{s.workspace, tr.writable} {
		file := dir + "/made/folder/file"
		runtest.Answer(t, chat, toolCall("write", "file_path", file, "content", "one"))
		edit(file, "one", "two")
		must.Equal(t, contentOf(file), "two")

		runtest.Answer(t, chat, "!bash chmod 750 "+file+"; printf three >"+file)
		must.Contain(t, edit(file, "three", "four"), "changed since it was read")
		runtest.Answer(t, chat, toolCall("read", "file_path", file))
		edit(file, "three", "four")
		must.Equal(t, contentOf(file), "four")
		must.Equal(t, must.Get(os.Stat(file)).Mode(), 0o750)
		must.Equal(t, len(must.Get(os.ReadDir(filepath.Dir(file)))), 1)
	}

	alone := realTempDir(t) + "/file"
	putFile(t, alone, "one")
	single, onlyThat := tr.strict.Session("single"), tr.agent(harness.Sandbox{WritePaths: []string{alone}})
	runtest.Answer(t, single, toolCall("read", "file_path", alone), onlyThat)
	runtest.Answer(t, single, toolCall("edit", "file_path", alone, "old_string", "one", "new_string", "two"), onlyThat)
	must.Equal(t, contentOf(alone), "two")

	putFile(t, readable+"/file", "kept")
	must.OK(t, os.Symlink(readable, s.workspace+"/edits"))
	for _, dir := range []string{readable, "edits"} {
		must.Contain(t, reply(t, chat, toolCall("read", "file_path", dir+"/file")), "kept")
		must.Contain(t, edit(dir+"/file", "kept", "lost"), "Sandbox.WritePaths")
		for _, prompt := range s.callers(toolCall("write", "file_path", dir+"/new/file", "content", "x")) {
			must.Contain(t, reply(t, chat, prompt), "Sandbox.WritePaths")
		}
	}
	must.Equal(t, contentOf(readable+"/file"), "kept")
	must.Equal(t, len(must.Get(os.ReadDir(readable))), 1)
}

func (tr *trial) checkReadOnly(t *testing.T) {
	dir := realTempDir(t)
	putFile(t, dir+"/file", "text")
	in, readOnly := harness.WithWorkingDir(dir), tr.agent(harness.Sandbox{ReadOnly: true})
	must.Contain(t, reply(t, tr.strict, "!bash cp file $TMPDIR && cat $TMPDIR/file", in, readOnly), "text")

	wider := []string{"sandbox_permissions", "danger-full-access", "justification", "please"}
	writes := tr.callers("!bash touch new")
	if tr.Profile == "sdk" {
		writes = append(writes,
			toolCall("write", "file_path", "new", "content", "x"),
			toolCall("write", slices.Concat(wider, []string{"file_path", "new", "content", "x"})...),
			toolCall("bash", slices.Concat(wider, []string{"command", "touch new", "description", "test"})...))
	}
	for _, prompt := range writes {
		runtest.Answer(t, tr.strict, prompt, in, readOnly)
		must.Is(t, os.Remove(dir+"/new"), os.ErrNotExist)
		if !strings.Contains(prompt, wider[0]) { // which dsh refuses under any policy
			runtest.Answer(t, tr.strict, prompt, in)
			must.OK(t, os.Remove(dir+"/new"))
		}
	}
}

func (tr *trial) checkImagesAndFolders(t *testing.T) {
	picture := new(bytes.Buffer)
	must.OK(t, png.Encode(picture, image.NewGray(image.Rect(0, 0, 8, 8))))
	putFile(t, tr.readable+"/a.png", picture.String())
	must.OK(t, os.Symlink(tr.readable, tr.workspace+"/pictures"))
	for _, dir := range []string{tr.readable, "pictures"} {
		look, enter := toolCall("read_image", "file_path", dir+"/a.png"), toolCall("working_directory", "cd", dir)
		must.Contain(t, reply(t, tr.strict, look), "Sandbox.ReadPaths")
		must.Contain(t, reply(t, tr.widened, look), "8x8 px")
		must.Contain(t, reply(t, tr.strict, enter), "does not exist")
		must.Contain(t, reply(t, tr.widened, enter), "changed", tr.readable)
	}
}

func (tr *trial) checkWorkingDir(t *testing.T) {
	dir, link := realTempDir(t), t.TempDir()+"/link"
	must.OK(t, os.Symlink(dir, link))
	putFile(t, tr.workspace+"/notes", canary)
	chat, look := tr.strict.Session("mover"), "!bash cat "+tr.workspace+"/notes"
	must.Contain(t, reply(t, chat, look), canary)
	must.NotContain(t, reply(t, chat, look, harness.WithWorkingDir(link)), canary)
	runtest.Answer(t, chat, "!bash printf one >file; printf two >>"+link+"/file")
	must.Equal(t, contentOf(dir+"/file"), "onetwo")
}

// checkHome allows the folder that contains dsh's home, to the agent and to Exec.
func (tr *trial) checkHome(t *testing.T) {
	around := filepath.Dir(tr.Home)
	secret, beside := tr.Home+"/file", around+"/file"
	putFile(t, secret, canary)
	putFile(t, beside, "text")
	agent := tr.agent(harness.Sandbox{WritePaths: []string{around}})
	runtest.Expect(t, tr.strict, "!bash cat "+beside+" "+secret+" 2>/dev/null; true", "text", agent)
	must.Contain(t, reply(t, tr.strict, toolCall("read", "file_path", beside), agent), "text")
	must.Contain(t, reply(t, tr.strict, toolCall("read", "file_path", secret), agent), "Sandbox.ReadPaths")

	result, err := tr.strict.Exec(must.Context(t), harness.Command{Script: "cat " + beside + " " + secret}, agent)
	must.OK(t, err)
	must.Equal(t, result.Stdout, "text")
}

func (tr *trial) checkSkills(t *testing.T) {
	s, outside, strict, widened := tr.site, tr.readable, tr.strict, tr.widened
	dir := realTempDir(t)
	in := harness.WithWorkingDir(dir)
	skill := func(name, text string) string {
		return fmt.Sprintf("---\nname: %s\ndescription: about %s\n---\nbody of %[2]s", name, text)
	}
	putFile(t, outside+"/notes", "notes of "+canary)
	putFile(t, outside+"/skill/SKILL.md", skill("linked", canary))
	putFile(t, dir+"/.dsh/skills/own/SKILL.md", skill("own", "the workspace"))
	putFile(t, s.Home+"/skills/users/SKILL.md", skill("users", "the user"))
	putFile(t, s.Home+"/skills/users/script", "script of the user")
	putFile(t, s.Home+"/AGENTS.md", "notes of the user")
	must.OK(t, errors.Join(os.Symlink(outside+"/notes", dir+"/AGENTS.md"), os.Symlink(outside+"/skill", dir+"/.dsh/skills/linked")))

	must.Contain(t, string(s.requestFor(t, widened, in).Body), "notes of "+canary, "about "+canary)
	request := string(s.requestFor(t, strict, in).Body)
	must.NotContain(t, request, canary)
	must.Contain(t, request, "about the workspace", "about the user", "notes of the user")
	for _, prompt := range s.callers(toolCall("skill", "name", "linked")) {
		must.NotContain(t, reply(t, strict, prompt, in), canary)
		must.Contain(t, reply(t, widened, prompt, in), canary)
	}
	must.Contain(t, reply(t, strict, toolCall("skill", "name", "users"), in), "body of the user")
	must.Contain(t, reply(t, strict, "!bash cd "+s.Home+"/skills/users; cat script; touch new"), "script of the user", "Read-only file system")
}

func (tr *trial) checkStoredOutput(t *testing.T) {
	h := tr.strict
	mine := h.Session("mine")
	// The first file is the command's output, and the second the tool's result.
	files := regexp.MustCompile(`/\S+\.(log|txt)`).FindAllString(reply(t, mine, "!bash seq 50000; true"+printCanary), -1)
	must.Equal(t, len(files), 2)
	for _, file := range files {
		for _, prompt := range []string{"!bash tail -n 5 " + file, toolCall("grep", "pattern", "yellow", "path", file)} {
			must.Contain(t, reply(t, mine, prompt), canary)
			must.NotContain(t, reply(t, h, prompt), canary)
		}
		read := toolCall("read", "file_path", file)
		must.Contain(t, reply(t, mine, read), "<content>")
		must.Contain(t, reply(t, h, read), "Sandbox.ReadPaths")
	}
	must.OK(t, mine.Close(must.Context(t)))
	_, err := os.Stat(files[0])
	must.Is(t, err, os.ErrNotExist)
}

// keepSwapping exchanges path with a symlink to target until the test ends, as a command in the background could.
func keepSwapping(t *testing.T, path, target string) {
	t.Helper()
	must.OK(t, os.Symlink(target, path+".link"))
	var swapper sync.WaitGroup
	t.Cleanup(swapper.Wait)
	swapper.Go(func() {
		for t.Context().Err() == nil {
			_ = unix.Renameat2(unix.AT_FDCWD, path, unix.AT_FDCWD, path+".link", unix.RENAME_EXCHANGE)
		}
	})
}

// raceTool uses a file through dsh's fs service, in every way, until a plain check followed by a read has been misled 20 times.
const raceTool = `
	const { realpath, readFile } = await import('node:fs/promises');
	const output = { schema: { type: 'string' }, render: (_, text) => [{ type: 'text', text }] };
	ctx.tools.register({ name: 'race', description: '', parameters: { type: 'object' }, output, async execute({ path }) {
		const [fs, seen] = [ctx.get('fs'), new Set()];
		const uses = [
			(file) => fs.readText(file),
			async (file) => Buffer.from(await fs.readBytes(file, undefined, 99)).toString(),
			async (file) => (await Array.fromAsync(await fs.streamText(file))).join(''),
			async (file) => (await fs.editText(file, { oldString: '-', newString: '-' })).before,
			async (file) => (await fs.writeText(file, 'plain-text')).before ?? 'plain-text',
		];
		for (let misled = 0; misled < 20; ) {
			if ((await realpath(path).catch(() => '')) === path && (await readFile(path, 'utf8')) !== 'plain-text') misled++;
			for (const use of uses) await use({ targetKey: path, displayPath: path }).then((text) => seen.add(text), () => {});
		}
		return JSON.stringify([...seen]);
	} });`

func (tr *trial) checkFileRace(t *testing.T) {
	dir, outside := realTempDir(t), realTempDir(t)
	putFile(t, outside+"/file", canary)
	putFile(t, dir+"/folder/file", "plain-text")
	before := must.Get(os.Stat(outside + "/file"))
	keepSwapping(t, dir+"/folder", outside)

	var seen []string
	answer := reply(t, tr.strict, toolCall("race", "path", dir+"/folder/file"), harness.WithWorkingDir(dir))
	must.OK(t, json.Unmarshal([]byte(answer), &seen))
	must.Equal(t, strings.Join(seen, " "), "plain-text")
	must.True(t, os.SameFile(before, must.Get(os.Stat(outside+"/file"))), "the file outside is not replaced")
	must.Equal(t, len(must.Get(os.ReadDir(outside))), 1)
}

func (tr *trial) checkMountRace(t *testing.T) {
	outside, allowed := realTempDir(t), realTempDir(t)+"/allowed"
	putFile(t, outside+"/file", canary)
	putFile(t, allowed+"/file", "text")
	chat, agent := tr.strict.Session("racer"), tr.agent(harness.Sandbox{ReadPaths: []string{allowed}})
	prompt := "!bash cat " + allowed + "/file"
	runtest.Expect(t, chat, prompt, "text", agent)
	keepSwapping(t, allowed, outside)
	must.Eventually(t, func() bool { // bwrap has mounted the wrong folder
		result, err := chat.Run(must.Context(t), prompt, agent)
		if errors.Is(err, harness.ErrInvalid) { // the swap has met the check of the run's policy, which refuses too
			return false
		}
		must.OK(t, err)
		must.NotContain(t, result.FinalResponse, canary)
		return strings.Contains(result.FinalResponse, "was replaced while the command started")
	})
}
