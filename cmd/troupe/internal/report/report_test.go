package report

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/troupe/troupe/internal/must"
)

func TestAJobsSectionsFitItsRoom(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		whole := make([]Section, random.IntN(40))
		for i := range whole {
			whole[i] = Section{Kind: []string{"patch", "reply"}[i%2], Title: "title", Text: strings.Repeat("é", random.IntN(1<<random.IntN(12)))}
		}
		room := random.IntN(1 << random.IntN(17))
		kept, cut := fit(slices.Clone(whole), room)
		must.True(t, size(kept, MaxSectionText) <= room, "%d bytes fit into %d", size(kept, MaxSectionText), room)
		must.Equal(t, cut, size(whole, MaxSectionText) > room)
		must.Equal(t, cut, !slices.Equal(kept, whole))
		for _, s := range kept {
			must.True(t, utf8.ValidString(s.Text), "no character is split in %q", s.Text)
		}
	}
}

func TestALongTextKeepsItsEndsAndShortOnesStayWhole(t *testing.T) {
	kept, _ := fit([]Section{{Text: "short"}, {Text: "start" + strings.Repeat(".", 1e6) + "end"}}, 1000)
	must.Equal(t, kept[0].Text, "short")
	must.Contain(t, kept[1].Text, "start", "[… cut …]", "end")
}
