package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
	"github.com/troupe/troupe/internal/must"
)

// Every release must read the files that earlier ones wrote. See testdata/README.md.

// copyFixture copies a file from testdata to path. It sets mode 600, which a cluster key needs and Git does not keep.
func copyFixture(t *testing.T, name, path string) (content string) {
	t.Helper()
	stored := must.Get(os.ReadFile(filepath.Join("..", "..", "testdata", name)))
	must.OK(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must.OK(t, os.WriteFile(path, stored, 0o600))
	return string(stored)
}

// storedResults makes a copy of a fixture the current folder.
func storedResults(t *testing.T, name string) {
	dir := t.TempDir()
	must.OK(t, os.CopyFS(dir, os.DirFS(filepath.Join("..", "..", "testdata", name))))
	t.Chdir(dir)
}

func TestStoredResultsV1Resume(t *testing.T) {
	jobs, out := filepath.Join(t.TempDir(), "jobs.jsonl"), resultsPath(t)
	copyFixture(t, "results-v1/jobs.jsonl", jobs)
	stored := copyFixture(t, "results-v1/results.jsonl", out)

	// A row that encodes to the same bytes again has lost no field.
	for line := range strings.Lines(stored) {
		must.Equal(t, string(batch.JSONLine(must.Get(batch.ParseRow([]byte(line))))), line)
	}

	must.Contain(t, invoke(t, "show", out).exits(exitOK).stdout.String(), "7 jobs", "1: after-refused", "150 tokens")
	must.Contain(t, invoke(t, "show", out, "12345678901234567890").exits(exitOK).stdout.String(), "    Two files.\n", ": succeeded")

	c := invoke(t, "batch", jobs, "--out", out, "--resume", "--fake").exits(exitOK, "2 succeeded, 0 failed, 5 done earlier")
	must.NotContain(t, c.stderr.String(), "differ")
	added, kept := strings.CutPrefix(string(must.Get(os.ReadFile(out))), stored)
	must.True(t, kept, "--resume leaves the stored rows unchanged")
	must.Equal(t, outcomes(t, tempFile(t, "added", added)), "after-refused=[fake] two refused=[fake] fail")
}

func TestStoredClusterKeyV1Connects(t *testing.T) {
	nodeKey := becomeNewUser(t)
	stored := copyFixture(t, "cluster-key-v1/key.pem", nodeKey)
	node, url := startEmbedded(t)
	defer node.drain()
	must.True(t, string(must.Get(os.ReadFile(nodeKey))) == stored, "the node uses the stored key, and does not replace it")

	// The client is another user, who has only a copy of the key.
	becomeNewUser(t)
	key := filepath.Join(t.TempDir(), "key.pem")
	copyFixture(t, "cluster-key-v1/key.pem", key)
	must.Equal(t, invoke(t, "run", "--nats", url, "--cluster-key", key, "hi").exits(exitOK).stdout.String(), "hi\n")

	// A Go program passes the same file to the NATS client.
	conn, err := connectNATS(url, nats.RootCAs(key), nats.ClientCert(key, key))
	must.OK(t, err)
	conn.Close()
}

func TestStoredResultsV2Resume(t *testing.T) {
	storedResults(t, "results-v2")
	for line := range strings.Lines(string(must.Get(os.ReadFile("results.jsonl")))) {
		must.Equal(t, string(batch.JSONLine(must.Get(batch.ParseRow([]byte(line))))), line)
	}
	must.Contain(t, show(t, "results.jsonl"), "4 jobs", "1 of 4 passed", "failed (setup)    1: unready", "cost ")
	must.Contain(t, show(t, "results.jsonl", "Fix/1"), "→ bash\n    command: echo new > file\n", "job Fix/1: passed the check", ".patch")

	// The jobs that succeeded come first, so this needs no runtime.
	invoke(t, "batch", "jobs.csv", "--out", "results.jsonl", "--resume", "--limit", "2", "--instructions", "Be brief.",
		"--isolate", "--setup", `test "$TROUPE_JOB_ID" != unready`, "--check", "cat file").exits(exitChecks, "2 jobs succeeded earlier", "1 of 2 passed")
}
