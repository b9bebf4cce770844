/* The start of the call path. r10 and r11 are free at any call; nothing else is touched. */
#include "forwarder/trace/counts.h"
#include "common/route.h"

/* Each begins a cache line. A counted call takes measurably longer if its code lies across two. */
.macro function name
    .globl \name
    .type \name, @function
    .balign 64
\name:
    .cfi_startproc
    endbr64
.endm

.macro end name
    .cfi_endproc
    .size \name, . - \name
.endm

/* Leaves the address of this thread's counter for the route in r10. */
.macro find_counter
    mov counts_of_thread@gottpoff(%rip), %r10
    mov %fs:(%r10), %r10
    test %r10, %r10
    jz count_slowly
    add ROUTE_COUNTER_OFFSET(%r11), %r10
.endm

    .text

function cupatch_enter
    lea entry_bind(%rip), %r10
    jmp detour
end cupatch_enter

    .hidden entry_count_export
function entry_count_export
    find_counter
    incq COUNTER_CALLS(%r10)
    incq COUNTER_ON_WAY_TO_SLOT(%r10)
    jmp *ROUTE_RESUME(%r11)
end entry_count_export

    .hidden entry_count_slot
function entry_count_slot
    find_counter
    cmpq $0, COUNTER_ON_WAY_TO_SLOT(%r10)
    je 1f
    decq COUNTER_ON_WAY_TO_SLOT(%r10)
    jmp *ROUTE_RESUME(%r11)
1:  incq COUNTER_CALLS(%r10)
    jmp *ROUTE_RESUME(%r11)
end entry_count_slot

    .hidden entry_tap
function entry_tap
    mov tap_route@gottpoff(%rip), %r10
    mov %r11, %fs:(%r10)
    mov ROUTE_FUNCTION(%r11), %r11d
    lea entry_taps(%rip), %r10
    jmp *(%r10, %r11, 8)
end entry_tap

/* Neither version of cuGetProcAddress has a sixth argument. */
    .hidden entry_lookup
function entry_lookup
    mov %r11, %r9
    jmp lookup_through_driver
end entry_lookup

    .hidden entry_refuse
function entry_refuse
    mov %r11, %rdi
    jmp backend_refuse
end entry_refuse

    .hidden count_slowly
function count_slowly
    lea entry_count_slowly(%rip), %r10
    jmp detour
end count_slowly

/* Calls the C function in r10 with the route, and then jumps to what it returned. */
    .hidden detour
function detour
    .irp register, rax, rdi, rsi, rdx, rcx, r8, r9, r11
    push %\register
    .cfi_adjust_cfa_offset 8
    .endr
    sub $136, %rsp
    .cfi_adjust_cfa_offset 136
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movups %xmm\n, 16 * \n(%rsp)
    .endr

    mov %r11, %rdi
    call *%r10
    mov %rax, %r10

    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movups 16 * \n(%rsp), %xmm\n
    .endr
    add $136, %rsp
    .cfi_adjust_cfa_offset -136
    .irp register, r11, r9, r8, rcx, rdx, rsi, rdi, rax
    pop %\register
    .cfi_adjust_cfa_offset -8
    .endr
    jmp *%r10
end detour

/* Stand-ins for libc's ways of leaving without exit handlers (exit_flush.c). Our own PLT entry
 * leads to the function that the program would have called. */
.macro exit_flush name
    .hidden exit_flush_before_\name
function exit_flush_before_\name
    lea 1f(%rip), %r11
    lea exit_flush_now(%rip), %r10
    jmp detour
1:  endbr64
    jmp \name@PLT
end exit_flush_before_\name
.endm

#define LEAVING_FUNCTION(name) exit_flush name
#include "forwarder/core/leaving_functions.def"

    .section .note.GNU-stack, "", @progbits
