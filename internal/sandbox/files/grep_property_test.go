package files_test

import (
	"cmp"
	"flag"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/sandbox/files"
)

func drawPattern(t *rapid.T, depth int) string {
	if depth == 0 {
		return rapid.SampledFrom([]string{
			"a", "b", "k", "ab", "é", "世", "[世-界]", " ", ".", "(?s:.)", `\w`, `\W`, `\s`, `\pL`, "[^a]", `\r`, `\n`, `\x{FFFD}`,
			"^", "$", "(?m:^)", "(?m:$)", `\A`, `\z`, `\b`, `\B`,
		}).Draw(t, "atom")
	}
	form := rapid.SampledFrom([]string{"XY", "XY", "XY", "(X|Y)", "(?i:X)Y", "(?:X)*Y", "X(?:Y)+?", "X(?:Y)?", "(?:X){2,3}", "^X$", "X.*Y"}).Draw(t, "form")
	return strings.NewReplacer("X", drawPattern(t, depth-1), "Y", drawPattern(t, rapid.IntRange(0, depth-1).Draw(t, "depth"))).Replace(form)
}

func TestGrepAgreesWithRegexp(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		must.OK(t, seed.Set("1"))
	}
	s, effort := newSession(t), *files.MaxEffort
	set(t, files.MaxEffort, effort)
	pieces := rapid.SampledFrom([]string{
		"a", "b", "A", "k", "\u212A", "é", "É", "世", "一", "亜", "界", "留", "€", "😀", "𠀀", " ", "_", "\n", "\r\n", "\r", "\xff", "\xe4\xb8", "\x80",
	})
	rapid.Check(t, func(t *rapid.T) {
		*files.MaxEffort = rapid.SampledFrom([]int{effort, effort, effort, 15_000}).Draw(t, "effort")
		var names, texts []string
		for i := range 8 {
			text := strings.Join(rapid.SliceOfN(pieces, i, 4*i).Draw(t, "text"), "")
			names, texts = append(names, fmt.Sprint(i)), append(texts, text)
			put(s.dir, names[i], text)
		}
		for range 10 {
			pattern := regexp.MustCompile(drawPattern(t, rapid.IntRange(0, 3).Draw(t, "depth")))
			var want strings.Builder
			for i, text := range texts {
				heading, number := "\n"+names[i]+"\n", 0
				for line := range strings.Lines(text) {
					number++
					if line = strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r"); pattern.MatchString(line) {
						fmt.Fprintf(&want, "%sLine %d: %s\n", heading, number, strings.ToValidUTF8(line, "\uFFFD"))
						heading = ""
					}
				}
			}
			if got, want := s.grep(pattern.String(), "", ""), cmp.Or(strings.Trim(want.String(), "\n"), "No matches found"); got != want {
				t.Fatalf("%q finds %q, want %q", pattern, got, want)
			}
		}
	})
}

func TestGrepAcrossReads(t *testing.T) {
	s := newSession(t)
	const lines = 64 << 10 / len("filler.\n")
	for shift := range 12 {
		before := strings.Repeat("filler.\n", 2*lines-2) + strings.Repeat("-", shift+4) + "\n"
		put(s.dir, "f", before+"néedle\r\n"+before+"néedle")
		must.Equal(t, s.grep("^néedle$", "", ""), fmt.Sprintf("f\nLine %d: néedle\nLine %d: néedle", 2*lines, 4*lines))
	}
}

func TestGrepFoldsCaseBeyondASCII(t *testing.T) {
	s := newSession(t)
	put(s.dir, "f", "€\n\u212A\n") // the Kelvin sign starts with the same byte as the euro sign
	must.Equal(t, s.grep("(?i)k", "", ""), "f\nLine 2: \u212A")
}
