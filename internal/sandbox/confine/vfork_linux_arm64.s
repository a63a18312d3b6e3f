#include "go_asm.h"
#include "textflag.h"

#define SYS_clone 220
#define SYS_exit_group 94

// func vfork(flags uintptr, steps *step, n int) (pid int)
// The child runs on the parent's stack, so it uses only registers.
TEXT ·vfork(SB), NOSPLIT|NOFRAME, $0-32
	MOVD flags+0(FP), R0
	MOVD steps+8(FP), R19
	MOVD n+16(FP), R20
	MOVD ZR, R1
	MOVD ZR, R2
	MOVD ZR, R3
	MOVD ZR, R4
	MOVD $SYS_clone, R8
	SVC
	CBZ  R0, next
	MOVD R0, pid+24(FP)
	RET

next:
	MOVD step_number(R19), R8
	MOVBU step_chained(R19), R1
	CBNZ R1, 2(PC)
	MOVD (step_args+0)(R19), R0
	MOVD (step_args+8)(R19), R1
	MOVD (step_args+16)(R19), R2
	MOVD (step_args+24)(R19), R3
	MOVD (step_args+32)(R19), R4
	MOVD (step_args+40)(R19), R5
	SVC
	MOVD R0, step_result(R19)
	TBNZ $63, R0, exit
	CBZ  R0, 3(PC)
	CMP  $SYS_clone, R8
	BEQ  exit // the new process has made the other calls
	ADD  $step__size, R19
	SUB  $1, R20
	CBNZ R20, next

exit:
	MOVD ZR, R0
	MOVD $SYS_exit_group, R8
	SVC
	B    exit
