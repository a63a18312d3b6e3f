package main

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
)

// A browser is a tab of headless Chromium, driven by the DevTools protocol over a pipe.
// An exception in the page, or a refusal by its Content-Security-Policy, fails the test.
type browser struct {
	t       *testing.T
	to      *os.File
	from    *bufio.Reader
	session string
	calls   int
}

func browse(t *testing.T, path string) *browser {
	dshtest.Require(t)
	cmd := exec.Command("chromium", "--headless", "--remote-debugging-pipe", "--user-data-dir="+t.TempDir(), "--disable-gpu", "--disable-quic",
		"--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND")
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // or it does not start
	}
	commands, to, err := os.Pipe()
	must.OK(t, err)
	from, replies, err := os.Pipe()
	must.OK(t, err)
	// Its children inherit stderr, so Wait returns only once none of them can write to the profile.
	cmd.ExtraFiles, cmd.Stderr, cmd.SysProcAttr = []*os.File{commands, replies}, new(strings.Builder), &syscall.SysProcAttr{Setpgid: true}
	must.OK(t, cmd.Start())
	_, _ = commands.Close(), replies.Close()
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_, _, _ = to.Close(), from.Close(), cmd.Wait()
	})

	b := &browser{t: t, to: to, from: bufio.NewReader(from)}
	tab := b.call("Target.createTarget", object{"url": "about:blank"})
	b.session = b.call("Target.attachToTarget", object{"targetId": tab["targetId"], "flatten": true})["sessionId"].(string)
	for _, domain := range []string{"Page", "Runtime", "Log"} {
		b.call(domain+".enable", object{})
	}
	b.call("Page.navigate", object{"url": "file://" + path})
	b.eval(`new Promise(loaded => document.readyState == 'complete' ? loaded('') : addEventListener('load', () => loaded('')))`)
	return b
}

func (b *browser) call(method string, params object) object {
	b.t.Helper()
	b.calls++
	request := object{"id": b.calls, "method": method, "params": params, "sessionId": b.session}
	if b.session == "" {
		delete(request, "sessionId")
	}
	must.Get(b.to.Write(append(must.Get(json.Marshal(request)), 0)))
	for {
		text := must.Get(b.from.ReadBytes(0))
		var reply struct {
			ID            int
			Method        string
			Result, Error object
		}
		must.OK(b.t, json.Unmarshal(text[:len(text)-1], &reply))
		failed := reply.Error != nil || reply.Result["exceptionDetails"] != nil || reply.Method == "Runtime.exceptionThrown" ||
			reply.Method == "Log.entryAdded" && strings.Contains(string(text), `"level":"error"`)
		must.True(b.t, !failed, "the page has no error, but: %s", text)
		if reply.ID == b.calls {
			return reply.Result
		}
	}
}

// eval returns the value of an expression, which must be a string.
func (b *browser) eval(expression string) string {
	b.t.Helper()
	return b.call("Runtime.evaluate", object{"expression": expression, "awaitPromise": true})["result"].(object)["value"].(string)
}

// texts returns the texts of the elements that match selector, with spaces between.
func (b *browser) texts(selector string) string {
	b.t.Helper()
	return b.eval("[...document.querySelectorAll('" + selector + "')].map(node => node.textContent).join(' ')")
}

// press types each key, which is a character or a name such as Enter.
func (b *browser) press(keys ...string) {
	b.t.Helper()
	for _, key := range keys {
		code := map[string]int{"Tab": 9, "Enter": 13, "Escape": 27, "ArrowDown": 40}[key]
		text := map[int]string{0: key, 13: "\r"}[code]
		b.call("Input.dispatchKeyEvent", object{"type": "keyDown", "key": key, "windowsVirtualKeyCode": code, "text": text})
		b.call("Input.dispatchKeyEvent", object{"type": "keyUp", "key": key, "windowsVirtualKeyCode": code})
	}
}
