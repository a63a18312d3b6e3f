package files

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// maxEffort bounds what one dfa takes to build: about 16 MB, and a fraction of a second.
// A unit is a byte that is kept, or an instruction that is followed. It is a variable for the tests.
var maxEffort = 16 << 20

// A dfa rules out text in which no line matches a regular expression, at one table look-up for each byte.
// Package regexp takes up to a hundred times as long. States are built when the text first needs them.
type dfa struct {
	prog               *syntax.Prog
	literal            []byte // a part of every match, or empty
	states             map[position]*state
	lineStart, midLine *state
	effort             int

	// Text in a large script has thousands of incomplete runes, and each would need its own states. But runes with
	// the same first byte are all alike to the pattern, unless it names one. So the first seen stands for the others.
	named  [256]bool                // by first byte
	sample [256][utf8.UTFMax]string // by first byte and length
}

// A position is all that matters of a line's start for matching its rest.
type position struct {
	threads string // the instructions that follow the last rune, sorted, four bytes each
	last    rune   // -1 at the start of a line, 'a' after a word character, and otherwise ' '
	pending string // the start of a rune, or a CR that may end the line
}

type state struct {
	next [256]*state // nil if it is not built yet, or if the line matches
	position
}

func newDFA(pattern string) (*dfa, error) {
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return nil, err
	}
	prog, err := syntax.Compile(parsed.Simplify())
	if err != nil {
		return nil, err
	}
	d := &dfa{prog: prog, states: map[position]*state{}}
	d.lineStart, d.midLine = d.state(position{last: -1}), d.state(position{last: ' '})
	d.markNamed(parsed)
	// A search for bytes is fast only if the first is rare, so the common ones are left out.
	prefix, _ := prog.Prefix()
	d.literal = []byte(strings.TrimLeft(prefix, "abcdefghilmnoprstuvwy \t"))
	return d, nil
}

// markNamed notes the runes of re's literals and the ends of its ranges, in every case.
func (d *dfa) markNamed(re *syntax.Regexp) {
	for _, r := range re.Rune {
		d.named[string(r)[0]] = true
		for other := unicode.SimpleFold(r); other != r; other = unicode.SimpleFold(other) {
			d.named[string(other)[0]] = true
		}
	}
	for _, sub := range re.Sub {
		d.markNamed(sub)
	}
}

// Each look-up must wait for the one before it, so this many parts of a text are read side by side.
const lanes = 5

// mayMatch returns false only if no line of text matches. The last line needs no line ending.
func (d *dfa) mayMatch(text []byte) bool {
	if !bytes.Contains(text, d.literal) {
		return false
	}
	n := len(text) / lanes
	var parts [lanes][]byte
	var ends [lanes]*state
	for p := range lanes {
		parts[p], ends[p] = text[p*n:][:n], d.midLine
	}
	ends[0] = d.lineStart
	for i := advance(&ends, &parts, 0); i < n; i = advance(&ends, &parts, i+1) {
		for p, part := range parts {
			if ends[p] = d.next(ends[p], part[i]); ends[p] == nil {
				return true
			}
		}
	}
	s := ends[0]
	for p := 1; p < len(parts) && s != nil; p++ {
		s = d.correct(s, parts[p], ends[p])
	}
	for _, b := range text[lanes*n:] {
		s = d.next(s, b)
	}
	if len(text) > 0 && text[len(text)-1] != '\n' {
		s = d.next(s, '\n')
	}
	return s == nil
}

// advance moves each state through its part, from index i. It returns the index at which one has no next state.
func advance(states *[lanes]*state, parts *[lanes][]byte, i int) int {
	s0, s1, s2, s3, s4 := states[0], states[1], states[2], states[3], states[4]
	n := len(parts[0])
	p0, p1, p2, p3, p4 := parts[0][:n], parts[1][:n], parts[2][:n], parts[3][:n], parts[4][:n]
	for ; uint(i) < uint(n); i++ { // unsigned, so that the compiler checks no index
		t0, t1, t2, t3, t4 := s0.next[p0[i]], s1.next[p1[i]], s2.next[p2[i]], s3.next[p3[i]], s4.next[p4[i]]
		if t0 == nil || t1 == nil || t2 == nil || t3 == nil || t4 == nil {
			break
		}
		s0, s1, s2, s3, s4 = t0, t1, t2, t3, t4
	}
	*states = [lanes]*state{s0, s1, s2, s3, s4}
	return i
}

// correct returns the state to which part leads from s, given that it leads from midLine to end.
// The two ways usually meet after a few bytes, and always at the end of a line.
func (d *dfa) correct(s *state, part []byte, end *state) *state {
	guess := d.midLine
	for _, b := range part {
		if s == guess {
			return end
		}
		s, guess = d.next(s, b), guess.next[b]
	}
	return s
}

// next returns the state after b. Nil means that a line may match, and is followed by nil.
func (d *dfa) next(s *state, b byte) *state {
	if s == nil {
		return nil
	}
	if s.next[b] == nil && d.effort < maxEffort {
		s.next[b] = d.build(s.position, b)
	}
	return s.next[b]
}

func (d *dfa) build(p position, b byte) *state {
	p.pending += string([]byte{b})
	for utf8.FullRuneInString(p.pending) && p.pending != "\r" {
		r, size := utf8.DecodeRuneInString(p.pending)
		if r == '\n' || strings.HasPrefix(p.pending, "\r\n") {
			r = -1
		}
		threads, matched := d.step(p, r)
		if matched {
			return nil
		}
		p = position{threads: threads, last: ' ', pending: p.pending[size:]}
		switch {
		case r == -1:
			return d.lineStart
		case syntax.IsWordChar(r):
			p.last = 'a'
		}
	}
	if p.pending != "" && !d.named[p.pending[0]] {
		sample := &d.sample[p.pending[0]][len(p.pending)]
		*sample = cmp.Or(*sample, p.pending)
		p.pending = *sample
	}
	return d.state(p)
}

func (d *dfa) state(p position) *state {
	if d.states[p] == nil {
		d.states[p] = &state{position: p}
		d.effort += 2500 + len(p.threads) // with its entry in the map
	}
	return d.states[p]
}

// step runs p's threads and a new one over r, which is -1 at the end of the line.
func (d *dfa) step(p position, r rune) (threads string, matched bool) {
	todo := []uint32{uint32(d.prog.Start)}
	for pc := range slices.Chunk([]byte(p.threads), 4) {
		todo = append(todo, binary.BigEndian.Uint32(pc))
	}
	var after []uint32
	seen := make([]bool, len(d.prog.Inst))
	d.effort += len(seen) / 64
	for i := 0; i < len(todo); i++ {
		if seen[todo[i]] {
			continue
		}
		seen[todo[i]] = true
		d.effort++
		switch inst := &d.prog.Inst[todo[i]]; inst.Op {
		case syntax.InstMatch:
			return "", true
		case syntax.InstAlt, syntax.InstAltMatch:
			todo = append(todo, inst.Out, inst.Arg)
		case syntax.InstCapture, syntax.InstNop:
			todo = append(todo, inst.Out)
		case syntax.InstEmptyWidth:
			if syntax.EmptyOp(inst.Arg)&^syntax.EmptyOpContext(p.last, r) == 0 {
				todo = append(todo, inst.Out)
			}
		case syntax.InstRune, syntax.InstRune1, syntax.InstRuneAny, syntax.InstRuneAnyNotNL:
			if inst.MatchRune(r) {
				after = append(after, inst.Out)
			}
		}
	}
	slices.Sort(after)
	var packed []byte
	for _, pc := range slices.Compact(after) {
		packed = binary.BigEndian.AppendUint32(packed, pc)
	}
	return string(packed), false
}
