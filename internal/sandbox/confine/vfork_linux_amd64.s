#include "go_asm.h"
#include "textflag.h"

#define SYS_clone 56
#define SYS_exit_group 231

// func vfork(flags uintptr, steps *step, n int) (pid int)
// The child runs on the parent's stack, so it uses only registers.
TEXT ·vfork(SB), NOSPLIT|NOFRAME, $0-32
	MOVQ flags+0(FP), DI
	MOVQ steps+8(FP), R12
	MOVQ n+16(FP), R13
	XORL SI, SI
	XORL DX, DX
	XORL R10, R10
	XORL R8, R8
	MOVL $SYS_clone, AX
	SYSCALL
	TESTQ AX, AX
	JEQ  next
	MOVQ AX, pid+24(FP)
	RET

next:
	MOVQ (step_args+0)(R12), DI
	CMPB step_chained(R12), $0
	CMOVQNE AX, DI
	MOVQ step_number(R12), AX
	MOVQ (step_args+8)(R12), SI
	MOVQ (step_args+16)(R12), DX
	MOVQ (step_args+24)(R12), R10
	MOVQ (step_args+32)(R12), R8
	MOVQ (step_args+40)(R12), R9
	SYSCALL
	MOVQ AX, step_result(R12)
	TESTQ AX, AX
	JMI  exit
	JEQ  3(PC)
	CMPQ step_number(R12), $SYS_clone
	JEQ  exit // the new process has made the other calls
	ADDQ $step__size, R12
	DECQ R13
	JNE  next

exit:
	XORL DI, DI
	MOVL $SYS_exit_group, AX
	SYSCALL
	JMP  exit
