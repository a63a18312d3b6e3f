package store_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/store/storetest"
)

func BenchmarkFolder(b *testing.B) {
	storetest.Benchmark(b, func(b *testing.B) store.Store { return store.NewFolder(b.TempDir()) })
}

func newBenchSite(b *testing.B) site {
	s := newSite(b)
	s.ctx = b.Context() // filling it may take long
	return s
}

func BenchmarkFolderList(b *testing.B) {
	s, filled := newBenchSite(b), 0
	s.write("c", "one")
	log := string(must.Get(os.ReadFile(s.logPath("c"))))
	for _, n := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint("page=100/conversations=", n), func(b *testing.B) {
			for ; filled < n; filled++ { // without the syncs of Append
				id := fmt.Sprint("c", filled)
				s.put(fmt.Sprintf("conversations/%02x/_%s.log", sha256.Sum256([]byte(id))[0], id), log)
			}
			var cursor string
			for b.Loop() {
				_, next, err := s.List(s.ctx, cursor, 100)
				must.OK(b, err)
				cursor = next
			}
		})
	}
}

func BenchmarkFolderLock100MB(b *testing.B) {
	s := newBenchSite(b)
	s.write("c", strings.Repeat("x", 100<<20))
	for b.Loop() {
		s.info("c")
	}
}

// These turns are beside 10,000 conversations of the first release.
func BenchmarkFolderImport(b *testing.B) {
	const conversations = 10_000
	for _, workspaces := range []int{1, 3000} {
		b.Run(fmt.Sprint("workspaces=", workspaces), func(b *testing.B) {
			s := newBenchSite(b)
			for i := range conversations {
				s.putV1(fmt.Sprint(i%workspaces), fmt.Sprint("old", i), "")
			}
			turns := 0
			run := func(name, prefix string, program func() site) {
				b.Run(name, func(b *testing.B) {
					for ; b.Loop(); turns++ {
						s := program()
						s.with(fmt.Sprint(prefix, turns), func(w store.Writer) error {
							return errors.Join(w.Append(s.ctx, entry("prompt")), w.Append(s.ctx, entry("answer")))
						})
					}
				})
			}
			run("first import", "old", s.reopen)
			run("later import", "old", func() site { return s })
			run("new conversation", "new", func() site { return s })
		})
	}
}
