//go:build unix

package files_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/sandbox/files"
)

// BenchmarkSearch compares the CPU of grep and glob with that of rg, on the folder that BENCH_TREE names.
func BenchmarkSearch(b *testing.B) {
	if os.Getenv("BENCH_TREE") == "" {
		b.Skip("BENCH_TREE is not set")
	}
	dir := must.Get(filepath.EvalSymlinks(os.Getenv("BENCH_TREE")))
	f := files.New(files.Access{Dir: dir, Paths: func() ([]string, []string, error) { return []string{dir}, nil, nil }})
	compare := func(name string, search func() (string, error), args ...string) {
		b.Run(name, func(b *testing.B) {
			must.Get(search()) // fills the page cache
			var ours, theirs time.Duration
			for b.Loop() {
				before := cpu()
				result := must.Get(search())
				ours += cpu() - before
				must.True(b, !strings.Contains(result, "(Stopped early"), "the whole tree was searched")

				rg := exec.Command("rg", append(args, "--no-config", "--hidden", "--no-require-git", "--no-ignore-parent", "--glob=!.git", ".")...)
				rg.Dir = dir
				err := rg.Run()
				must.True(b, err == nil || rg.ProcessState.ExitCode() == 1, "rg found something or nothing: %v", err)
				theirs += rg.ProcessState.UserTime() + rg.ProcessState.SystemTime()
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(ours.Seconds()*1000/float64(b.N), "cpu-ms")
			b.ReportMetric(theirs.Seconds()*1000/float64(b.N), "rg-cpu-ms")
			b.ReportMetric(float64(ours)/float64(theirs), "times-rg")
		})
	}
	// Few lines match, since grep stops at 250.
	for _, c := range []struct{ name, pattern string }{
		{"literal", `ErrShortDst`},
		{"common-letters", `deadlock detected`},
		{"any-case", `(?i)deadlock detected`},
		{"alternatives", `ErrShortDst|EmptyOpContext|sigaltstackt`},
		{"classes", `[A-Z]{4}[0-9]{4}[a-z]{4}\s`},
		{"words", `^(\w+\s+){24}\w+$`},
		{"repeats", `\b[a-z]{12}[A-Z][a-z]{12}\b`},
	} {
		compare(c.name, func() (string, error) { return f.Grep(b.Context(), "", files.GrepArgs{Pattern: c.pattern}) }, "-n", "-e", c.pattern)
	}
	for _, c := range []struct{ name, pattern string }{{"glob-few", "*.md"}, {"glob-most", "*.{go,js,py,h}"}} {
		compare(c.name, func() (string, error) { return f.Glob(b.Context(), "", files.GlobArgs{Pattern: c.pattern}) }, "--files", "--sortr=modified", "--glob="+c.pattern)
	}
}

func cpu() time.Duration {
	var usage syscall.Rusage
	must.Get(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
