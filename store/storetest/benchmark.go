package storetest

import (
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/troupe/troupe/store"
)

// Benchmark measures the stores that create makes, each empty and lasting as long as b:
//
//   - Turn is what a store adds to a turn of text (Lock, two Appends and Unlock),
//     among 1, 10,000 and 100,000 conversations. Writing those first can take minutes.
//   - Open100MB is Lock, Read and Unlock of a log of 100 MB in 1,000 entries.
func Benchmark(b *testing.B, create func(b *testing.B) store.Store) {
	b.Run("Turn", func(b *testing.B) {
		s, filled := create(b), 0
		for _, n := range []int{1, 10_000, 100_000} {
			b.Run(fmt.Sprint("conversations=", n), func(b *testing.B) {
				fill(b, s, filled, n)
				filled = n
				benchmarkTurn(b, s, n)
			})
		}
	})
	b.Run("Open100MB", func(b *testing.B) { benchmarkOpen(b, create(b)) })
}

// fill writes the conversations numbered from start up to end.
func fill(b *testing.B, s store.Store, start, end int) {
	const workers = 32
	ctx, first := b.Context(), entry(noise(200))
	err := inParallel(workers, func(worker int) (err error) {
		for i := start + worker; i < end && err == nil; i += workers {
			err = store.WithLock(ctx, s, fmt.Sprint("c", i), func(w store.Writer) error { return w.Append(ctx, first) })
		}
		return err
	})
	if err != nil {
		b.Fatal(err)
	}
}

func benchmarkTurn(b *testing.B, s store.Store, conversations int) {
	ctx, prompt, answer := b.Context(), entry(noise(500)), entry(noise(2000))
	var times []time.Duration
	for b.Loop() {
		start := time.Now()
		err := store.WithLock(ctx, s, fmt.Sprint("c", rand.N(conversations)), func(w store.Writer) error {
			if err := w.Append(ctx, prompt); err != nil {
				return err
			}
			return w.Append(ctx, answer)
		})
		if err != nil {
			b.Fatal(err)
		}
		times = append(times, time.Since(start))
	}
	slices.Sort(times)
	b.ReportMetric(times[len(times)/2].Seconds()*1000, "median-ms")
	b.ReportMetric(times[len(times)*99/100].Seconds()*1000, "p99-ms")
}

func benchmarkOpen(b *testing.B, s store.Store) {
	const size, count = 100_000, 1000
	ctx, part := b.Context(), entry(noise(size))
	err := store.WithLock(ctx, s, "c", func(w store.Writer) (err error) {
		for i := 0; i < count && err == nil; i++ {
			err = w.Append(ctx, part)
		}
		return err
	})
	b.SetBytes(size * count)
	for err == nil && b.Loop() {
		err = store.WithLock(ctx, s, "c", func(store.Writer) error {
			log, err := s.Read(ctx, "c")
			if err != nil {
				return err
			}
			defer log.Close() //nolint:errcheck // it was only read
			_, err = io.CopyN(io.Discard, log, size*count)
			return err
		})
	}
	if err != nil {
		b.Fatal(err)
	}
}
