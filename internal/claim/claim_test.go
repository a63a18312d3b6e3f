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
						t.Error("the claim is not this holder's alone")
					}
					inside.Add(-1)
				} else if !errors.Is(err, claim.ErrHeld) {
					t.Error(err)
				}
				if won%2 == 0 { // otherwise Close must void it
					must.Get(0, h.Release("../a b"))
				}
				h.Close()
			}
		})
	}
	holders.Wait()
	must.Equal(t, len(must.Get(os.ReadDir(filepath.Join(dir, "claims")))), 0)
}

func TestADeadHoldersClaimsAreVoidForAll(t *testing.T) {
	dir := t.TempDir()
	heir := must.Get(claim.NewHolder(dir))
	defer heir.Close()
	for round := range 100 {
		dead := must.Get(claim.NewHolder(dir))
		for i := range 4 {
			must.OK(t, dead.Claim(fmt.Sprint(round, i)))
		}
		must.OK(t, dead.File().Close()) // as a kill does: its file stays
		var claimers sync.WaitGroup
		for i := range 4 {
			claimers.Go(func() {
				if err := heir.Claim(fmt.Sprint(round, i)); err != nil {
					t.Error(err)
				}
			})
		}
		claimers.Wait()
	}
}
