//go:build linux

package main

import (
	"context"
	"encoding/pem"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
	"github.com/troupe/troupe/harness/dsh"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
)

// A stack is a client and its runtime.
type stack struct {
	name   string
	client client
	launch func(modelURL, home string) harness.Launch
	stored bool // see job.Stored
}

var (
	troupeClient   = client{must.Get(os.Executable()), "troupe"}
	officialClient = client{"node", filepath.Join(dshtest.Dir(), "bench", "official.js")}

	bundledStack = stack{name: "Troupe", client: troupeClient, launch: bundledLaunch}
	dshStack     = stack{name: "Troupe on dsh", client: troupeClient, launch: dshLaunch, stored: true} // as all of the SDK's runs are
	sdkStack     = stack{name: "Python SDK", client: client{dshtest.Python(), filepath.Join(dshtest.Checkout(), "bench", "sdk.py")}, launch: dshLaunch}
)

// goStacks returns Troupe, and then its peers. Those take only the URL and the key from the Launch.
var goStacks = sync.OnceValue(func() []stack {
	stacks := []stack{bundledStack}
	if !*alone {
		peers := build("bench/peers")
		for _, name := range []string{"openai-go", "Fantasy", "Eino"} {
			stacks = append(stacks, stack{name: name, client: client{peers, name}, launch: bundledLaunch})
		}
	}
	return stacks
})

// build returns the path of the program in a folder of the checkout.
func build(dir string) string {
	program := filepath.Join(scratch, filepath.Base(dir))
	cmd := exec.Command("go", "build", "-C", filepath.Join(dshtest.Checkout(), dir), "-o", program)
	cmd.Stderr = os.Stderr
	must.Get(0, cmd.Run())
	return program
}

func bundledLaunch(modelURL, home string) harness.Launch {
	return must.Get(bundled.Launch(context.Background(), bundled.Options{StateDir: home, APIKey: "test", BaseURL: modelURL}))
}

// dshLaunch has every URL on loopback. Troupe reads the key and the base URL from it, and the SDK passes them on.
func dshLaunch(modelURL, home string) harness.Launch {
	launch := must.Get(dsh.Launch(context.Background(), dsh.Options{Home: home, Progress: os.Stderr}))
	launch.AddEnv = append(launch.AddEnv, "DEEPSEEK_API_KEY=test", "DEEPSEEK_BASE_URL="+modelURL,
		"DEEPSEEK_SEARCH_BASE_URL="+modelURL, "DSH_TELEMETRY_OTLP_URL="+modelURL)
	return launch
}

// run runs j against a scripted model in this process, whose CPU is therefore not counted.
func (s stack) run(j job, script script) (m measurement) {
	withModel(script.server(), script.tls, func(modelURL, home, workspace string) {
		j.Launch, j.Workspace, j.Stored = s.launch(modelURL, home), workspace, s.stored
		m = s.client.run(j)
	})
	return m
}

func withModel(serve func(*harnesstest.ModelCall), tls bool, work func(modelURL, home, workspace string)) {
	model, dir := harnesstest.NewModel(serve), must.Get(os.MkdirTemp(scratch, ""))
	defer model.Close()
	url := model.URL
	if tls {
		server := httptest.NewUnstartedServer(model)
		server.EnableHTTP2 = true
		server.StartTLS()
		defer server.Close()
		authority := filepath.Join(dir, "authority.pem")
		must.Get(0, os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
		must.Get(0, os.Setenv("SSL_CERT_FILE", authority)) // for the client, which inherits it
		defer func() { must.Get(0, os.Unsetenv("SSL_CERT_FILE")) }()
		url = server.URL
	}
	work(url, filepath.Join(dir, "home"), must.Get(os.MkdirTemp(dir, "")))
}
