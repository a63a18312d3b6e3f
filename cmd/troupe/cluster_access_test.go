package main

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"

	"github.com/troupe/troupe/internal/must"
)

// startExternal starts a NATS server on loopback, and returns its address.
func startExternal(t *testing.T, o *server.Options) string {
	t.Helper()
	o.Host, o.NoSigs, o.JetStream, o.StoreDir, o.AuthTimeout = "127.0.0.1", true, true, t.TempDir(), 60
	if o.Port == 0 {
		o.Port = server.RANDOM_PORT
	}
	s := must.Get(server.NewServer(o))
	s.Start()
	t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
	must.True(t, s.ReadyForConnections(time.Minute), "the NATS server is ready within a minute")
	return s.Addr().String()
}

// operatorMode returns the options of a server that accepts user's credentials, and the content of their file.
func operatorMode(t *testing.T, user nkeys.KeyPair) (*server.Options, string) {
	operator, resolver := must.Get(nkeys.CreateOperator()), new(server.MemAccResolver)
	addAccount := func(limits jwt.JetStreamLimits) nkeys.KeyPair {
		key := must.Get(nkeys.CreateAccount())
		claims := jwt.NewAccountClaims(must.Get(key.PublicKey()))
		claims.Limits.JetStreamLimits = limits
		must.OK(t, resolver.Store(claims.Subject, must.Get(claims.Encode(operator))))
		return key
	}
	system, account := addAccount(jwt.JetStreamLimits{}), addAccount(jwt.JetStreamLimits{MemoryStorage: -1, DiskStorage: -1, Streams: -1, Consumer: -1})
	token := must.Get(jwt.NewUserClaims(must.Get(user.PublicKey())).Encode(account))
	return &server.Options{
		TrustedKeys: []string{must.Get(operator.PublicKey())}, AccountResolver: resolver, SystemAccount: must.Get(system.PublicKey()),
	}, string(must.Get(jwt.FormatUserConfig(token, must.Get(user.Seed()))))
}

func TestCredentialFiles(t *testing.T) {
	becomeNewUser(t)
	for flag, setUp := range map[string]func(*testing.T, nkeys.KeyPair) (*server.Options, string){
		"--nats-creds": operatorMode,
		"--nats-nkey": func(_ *testing.T, user nkeys.KeyPair) (*server.Options, string) {
			return &server.Options{Nkeys: []*server.NkeyUser{{Nkey: must.Get(user.PublicKey())}}}, string(must.Get(user.Seed())) + "\n"
		},
	} {
		t.Run(flag, func(t *testing.T) {
			options, content := setUp(t, must.Get(nkeys.CreateUser()))
			address := startExternal(t, options)
			defer startNode(t, "--nats", address, flag, tempFile(t, "plain", content)).drain()
			withCRLF := tempFile(t, "windows", strings.ReplaceAll(content, "\n", "\r\n"))
			must.Equal(t, invoke(t, "run", "hi", "--nats", address, flag, withCRLF).exits(exitOK).stdout.String(), "hi\n")

			_, stranger := setUp(t, must.Get(nkeys.CreateUser()))
			invoke(t, "status", "--nats", address, flag, tempFile(t, "stranger", stranger)).exits(exitFailed, "Authorization Violation")
			for _, bad := range []string{tempFile(t, "text", "secret"), filepath.Join(t.TempDir(), "missing")} {
				must.NotContain(t, invoke(t, "status", "--nats", address, flag, bad).exits(exitUsage, flag).stderr.String(), "secret")
			}
		})
	}
}

func TestServerInAnEmbeddedOnesPlaceIsRefused(t *testing.T) {
	becomeNewUser(t)
	node, url := startEmbedded(t)
	node.drain()
	address := startExternal(t, &server.Options{Port: must.Get(net.ResolveTCPAddr("tcp", strings.TrimPrefix(url, "nats://"))).Port})
	note, _ := knownServer(address)
	invoke(t, "run", "--nats", url, "hi").exits(exitFailed, "does not have your cluster key", note)
	invoke(t, "node", "--fake", "--nats", url).exits(exitFailed, "does not have your cluster key")

	must.OK(t, os.Remove(note))
	invoke(t, "status", "--nats", url).exits(exitOK, "used without a credential")
}

func TestCredentialWithinAnAgentsReachIsRefused(t *testing.T) {
	own, workspace, elsewhere := becomeNewUser(t), t.TempDir(), t.TempDir()
	must.Get(ensureKey(own))
	t.Chdir(workspace)
	for _, args := range [][]string{
		{"--listen", "127.0.0.1:0", "--cluster-key", "key.pem"},
		{"--nats", "127.0.0.1:1", "--nats-creds", filepath.Join(elsewhere, "user.creds"), "--allow-read", elsewhere},
	} {
		invoke(t, append([]string{"node"}, args...)...).exits(exitUsage, "agents could read")
	}
	for _, key := range []string{own, filepath.Join(elsewhere, "key.pem")} { // these get as far as the missing API key
		invoke(t, "node", "--listen", "127.0.0.1:0", "--cluster-key", key, "--allow-read", os.Getenv("XDG_STATE_HOME")).exits(exitUsage, keyVariable)
	}
}

func TestEmbeddedServersKeepTheirDataInAnyOrder(t *testing.T) {
	becomeNewUser(t)
	start := func(addresses ...string) map[string]string {
		folders := map[string]string{}
		for _, address := range addresses {
			lock := must.Get(lockStore(address))
			defer func() { must.OK(t, lock.Close()) }()
			folders[address] = filepath.Base(filepath.Dir(lock.Name()))
		}
		return folders
	}
	start("a", "b")
	swapped := start("b", "a")
	must.Equal(t, swapped["a"]+" "+swapped["b"], "nats-1 nats-2")
	must.Equal(t, start("moved")["moved"], "nats-1")
}
