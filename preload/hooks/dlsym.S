/*
 * glibc scopes RTLD_NEXT and RTLD_DEFAULT by dlsym's return address, so a wrapper in C would make
 * every look-up ours. This one picks a target and jumps to it, with the caller's frame untouched.
 */
#ifndef __x86_64__
#error "dlsym's trampoline is written for x86-64 only"
#endif

        .text
        .globl  dlsym
        .type   dlsym, @function
dlsym:
        .cfi_startproc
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
        .cfi_endproc
        .size   dlsym, . - dlsym

        .section .note.GNU-stack, "", @progbits
