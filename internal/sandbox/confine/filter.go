//go:build linux && (amd64 || arm64)

package confine

import (
	"maps"
	"slices"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// An action is what the filter does with a system call.
type action uint32

const (
	allow   action = unix.SECCOMP_RET_ALLOW
	askHost action = unix.SECCOMP_RET_USER_NOTIF
)

func fail(errno unix.Errno) action { return unix.SECCOMP_RET_ERRNO | action(errno) }

// A rule applies to a system call if all its conditions hold. The first rule that applies decides.
type rule struct {
	number uint32
	action action
	when   []condition
}

func on(number uint32, a action, when ...condition) rule { return rule{number, a, when} }

// A condition holds if the 32 bits at offset in struct seccomp_data, masked, equal value.
type condition struct{ offset, mask, value uint32 }

const (
	offsetNumber = 0
	offsetArch   = 4
	offsetArgs   = 16
)

// masked tests the low half of an argument, which is all that the kernel reads of an int.
func masked(arg, mask, value uint32) condition { return condition{offsetArgs + 8*arg, mask, value} }
func is(arg, value uint32) condition           { return masked(arg, ^uint32(0), value) }
func has(arg, flags uint32) condition          { return masked(arg, flags, flags) }
func lacks(arg, flags uint32) condition        { return masked(arg, flags, 0) }

// highZero tests the other half, which matters in a pointer.
func highZero(arg uint32) condition { return condition{offsetArgs + 8*arg + 4, ^uint32(0), 0} }

// firstUnknown is the first system call that the rules were not written for, setxattrat.
// Programs fall back to older calls. The calls of x32 have higher numbers too.
const firstUnknown = 463

// compile returns a filter that allows the calls to which no rule applies.
func compile(rules []rule) ([]unix.SockFilter, error) {
	program := []bpf.Instruction{
		// The calls of another architecture have other numbers.
		bpf.LoadAbsolute{Off: offsetArch, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: auditArch, SkipTrue: 1},
		bpf.RetConstant{Val: unix.SECCOMP_RET_KILL_PROCESS},
		bpf.LoadAbsolute{Off: offsetNumber, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpLessThan, Val: firstUnknown, SkipTrue: 1},
		bpf.RetConstant{Val: uint32(fail(unix.ENOSYS))},
	}
	byNumber := map[uint32][]rule{}
	for _, r := range rules {
		byNumber[r.number] = append(byNumber[r.number], r)
	}
	program = append(program, search(slices.Sorted(maps.Keys(byNumber)), byNumber)...)

	raw, err := bpf.Assemble(program)
	filter := make([]unix.SockFilter, len(raw))
	for i, r := range raw {
		filter[i] = unix.SockFilter{Code: r.Op, Jt: r.Jt, Jf: r.Jf, K: r.K}
	}
	return filter, err
}

// search finds the loaded number by halving. When it installs a filter, the
// kernel runs it for every number, so a linear search would slow every start.
func search(numbers []uint32, rules map[uint32][]rule) (code []bpf.Instruction) {
	if half := len(numbers) / 2; len(numbers) > 12 {
		low := search(numbers[:half], rules)
		code = append(code, bpf.JumpIf{Cond: bpf.JumpLessThan, Val: numbers[half], SkipTrue: 1}, bpf.Jump{Skip: uint32(len(low))})
		return slices.Concat(code, low, search(numbers[half:], rules))
	}
	for _, number := range numbers {
		body := decide(rules[number])
		code = append(code, bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: number, SkipTrue: skip(body)})
		code = append(code, body...)
	}
	return append(code, bpf.RetConstant{Val: uint32(allow)})
}

// decide applies the rules for one system call.
func decide(rules []rule) (code []bpf.Instruction) {
	for _, r := range rules {
		rest := []bpf.Instruction{bpf.RetConstant{Val: uint32(r.action)}}
		for _, c := range slices.Backward(r.when) {
			test := []bpf.Instruction{bpf.LoadAbsolute{Off: c.offset, Size: 4}}
			if c.mask != ^uint32(0) {
				test = append(test, bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: c.mask})
			}
			rest = slices.Concat(test, []bpf.Instruction{bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: c.value, SkipTrue: skip(rest)}}, rest)
		}
		if code = append(code, rest...); r.when == nil {
			return code
		}
	}
	return append(code, bpf.RetConstant{Val: uint32(allow)})
}

func skip(code []bpf.Instruction) uint8 {
	if len(code) > 255 {
		panic("confine: too many rules for one system call")
	}
	return uint8(len(code))
}
