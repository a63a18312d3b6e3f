package store_test

import (
	"crypto/sha256"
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

// Each operation imports one conversation of the first release.
func BenchmarkFolderImport(b *testing.B) {
	s := newBenchSite(b)
	for i := range b.N {
		s.putV1("w", fmt.Sprint("old", i), "")
	}
	b.ResetTimer()
	s.info("new")
}

// BenchmarkFolderQueue measures what a replica polls, beside suspended conversations, while another runs 1,000.
func BenchmarkFolderQueue(b *testing.B) {
	for _, suspended := range []int{0, 100_000} {
		s := newBenchSite(b)
		for i := range suspended { // by hand, since settling each would take minutes
			id := fmt.Sprint(i)
			s.put(fmt.Sprintf("conversations/suspended/%02x/_%s.log", sha256.Sum256([]byte(id))[0], id), "")
		}
		claim := func(b *testing.B) {
			for b.Loop() {
				must.Get(s.Claim(s.ctx, 100))
			}
		}
		b.Run(fmt.Sprintf("suspended=%d/ClaimIdle", suspended), claim)
		host, ids := s.reopen(), make([]string, 1000)
		for i := range ids {
			ids[i] = fmt.Sprint("running-", i)
			host.lock(ids[i])
			host.send(ids[i], "one")
		}
		b.Run(fmt.Sprintf("suspended=%d/Claim", suspended), claim)
		b.Run(fmt.Sprintf("suspended=%d/Stat", suspended), func(b *testing.B) {
			for b.Loop() {
				must.Get(s.Stat(s.ctx, ids))
			}
		})
	}
}
