package sandbox_test

import (
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/sandbox"
)

func benchBothWays(b *testing.B, bench func(*testing.B, sandbox.Options)) {
	b.Run("confined", func(b *testing.B) { bench(b, byDefault) })
	b.Run("unconfined", func(b *testing.B) { bench(b, unconfined) })
}

// cpuTime returns what this process and its reaped children have used.
func cpuTime() (total time.Duration) {
	for _, who := range []int{syscall.RUSAGE_SELF, syscall.RUSAGE_CHILDREN} {
		var usage syscall.Rusage
		_ = syscall.Getrusage(who, &usage)
		total += time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	return total
}

func reportCPU(b *testing.B, since time.Duration) {
	b.ReportMetric(float64(cpuTime()-since)/float64(b.N), "cpu-ns/op")
}

func BenchmarkCommand(b *testing.B) {
	benchBothWays(b, func(b *testing.B, opts sandbox.Options) {
		s := open(b, opts)
		s.ok("true")
		defer reportCPU(b, cpuTime())
		for b.Loop() {
			s.ok("true")
		}
	})
}

// BenchmarkSession opens a session, runs one command and closes it, while others are open.
func BenchmarkSession(b *testing.B) {
	for _, others := range []int{1, 2000} {
		b.Run(fmt.Sprint("others=", others), func(b *testing.B) {
			opts, dir := sandbox.Options{Environ: os.Environ()}, b.TempDir()
			for range others {
				openIn(b, opts, dir).ok("true")
			}
			defer reportCPU(b, cpuTime())
			for b.Loop() {
				s := session{sandbox.New(opts, dir), b, dir}
				s.ok("true")
				s.Close()
			}
		})
	}
}

// BenchmarkOpen measures a command's opening of a file, which in the fallback the host looks at.
func BenchmarkOpen(b *testing.B) {
	benchBothWays(b, func(b *testing.B, opts sandbox.Options) {
		s := open(b, opts)
		write(b, "", 0o644, s.dir, "a", "b", "f")
		s.ok("true")
		b.ResetTimer()
		defer reportCPU(b, cpuTime())
		s.ok(python(b, fmt.Sprintf("import os\nfor _ in range(%d): os.close(os.open(%q, 0))", b.N, s.dir+"/a/b/f")))
	})
}

// BenchmarkFileWork measures what a file-heavy test does: it makes, changes, copies, reads and removes 100 files.
func BenchmarkFileWork(b *testing.B) {
	benchBothWays(b, func(b *testing.B, opts sandbox.Options) {
		s := open(b, opts)
		s.ok("true")
		b.ResetTimer()
		defer reportCPU(b, cpuTime())
		s.ok(python(b, fmt.Sprintf(`import os, pathlib, shutil, tempfile
for _ in range(%d):
    with tempfile.TemporaryDirectory(dir=".") as top:
        os.mkdir(top + "/a")
        for i in range(100):
            file = pathlib.Path(top, "a", str(i))
            file.write_text("text")
            file.chmod(0o600)
        shutil.copytree(top + "/a", top + "/b")
        assert all(file.read_text() == "text" for file in pathlib.Path(top, "b").iterdir())`, b.N)))
	})
}

// BenchmarkSuite runs the script in BENCH_SCRIPT, by turns confined and not, in the same folder.
func BenchmarkSuite(b *testing.B) {
	script := os.Getenv("BENCH_SCRIPT")
	if script == "" {
		b.Skip("BENCH_SCRIPT is not set")
	}
	dir := b.TempDir()
	sessions := [2]session{openIn(b, byDefault, dir), openIn(b, unconfined, dir)}
	var used [2]time.Duration
	for b.Loop() {
		for _, i := range []int{0, 1, 1, 0} {
			before := cpuTime()
			sessions[i].ok("export TMPDIR=$PWD; " + script)
			used[i] += cpuTime() - before
		}
	}
	b.ReportMetric(used[0].Seconds()/float64(2*b.N), "confined-cpu-s")
	b.ReportMetric(used[1].Seconds()/float64(2*b.N), "unconfined-cpu-s")
}
