/*
 * glibc scopes RTLD_NEXT and RTLD_DEFAULT by dlsym's return address, so a wrapper in C would make
 * every look-up ours. This one picks a target and jumps to it, with the caller's frame untouched.
 */
        .text
        .globl  dlsym
        .type   dlsym, @function
dlsym:
        .cfi_startproc
#if defined __x86_64__
        endbr64
        sub     $24, %rsp
        .cfi_adjust_cfa_offset 24
        mov     %rdi, (%rsp)
        mov     %rsi, 8(%rsp)
        call    gp_dlsym_route@PLT
        mov     (%rsp), %rdi
        mov     8(%rsp), %rsi
        add     $24, %rsp
        .cfi_adjust_cfa_offset -24
        jmp     *%rax
#elif defined __aarch64__
        hint    34                      /* bti c, for assemblers that lack the name */
        stp     x29, x30, [sp, -32]!
        .cfi_adjust_cfa_offset 32
        .cfi_rel_offset x29, 0
        .cfi_rel_offset x30, 8
        mov     x29, sp
        stp     x0, x1, [sp, 16]
        bl      gp_dlsym_route
        mov     x16, x0                 /* a `bti c` accepts a jump only through x16 or x17 */
        ldp     x0, x1, [sp, 16]
        ldp     x29, x30, [sp], 32
        .cfi_adjust_cfa_offset -32
        .cfi_restore x29
        .cfi_restore x30
        br      x16
#else
#error "dlsym's trampoline is written for x86-64 and aarch64 only"
#endif
        .cfi_endproc
        .size   dlsym, . - dlsym

        .section .note.GNU-stack, "", @progbits
