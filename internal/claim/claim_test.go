package claim_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/troupe/troupe/internal/claim"
	"github.com/troupe/troupe/internal/must"
)

func TestOneHolderAtATime(t *testing.T) {
	dir := t.TempDir()
	var inside atomic.Int32
	var holders sync.WaitGroup
	for range 4 {
		holders.Go(func() {
			for won := 0; won < 20; {
				h := must.Get(claim.NewHolder(dir))
				if err := h.Claim("../a b"); err == nil {
					if won++; inside.Add(1) != 1 || h.Claim("../a b") != nil {
						t.Error("two holders have the claim at once")
					}
					inside.Add(-1)
				} else if !errors.Is(err, claim.ErrHeld) {
					t.Error(err)
				}
				if won%2 == 0 { // otherwise Close must end the claim
					must.Get(0, h.Release("../a b"))
				}
				h.Close()
			}
		})
	}
	holders.Wait()
	must.Equal(t, len(must.Get(os.ReadDir(filepath.Join(dir, "claims")))), 0)
}

func TestClaimsOfAKilledHolderCanBeTakenConcurrently(t *testing.T) {
	dir := t.TempDir()
	successor := must.Get(claim.NewHolder(dir))
	defer successor.Close()
	for round := range 100 {
		dead := must.Get(claim.NewHolder(dir))
		for i := range 4 {
			must.OK(t, dead.Claim(fmt.Sprint(round, i)))
		}
		must.OK(t, dead.File().Close()) // like a kill, this unlocks the file but does not remove it
		var claimers sync.WaitGroup
		for i := range 4 {
			claimers.Go(func() {
				if err := successor.Claim(fmt.Sprint(round, i)); err != nil {
					t.Error(err)
				}
			})
		}
		claimers.Wait()
	}
}
