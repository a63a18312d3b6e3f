package claim_test

import (
	"errors"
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
