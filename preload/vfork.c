/* vfork(), between the two calls of process/vfork.h. */
#include "process/vfork.h"
#include "base/os/self.h"
#include "base/sys.h"
#include "preload/export.h"
#include "socket/life/borrower.h"

#if defined(__x86_64__) || defined(__aarch64__)

/* The child wrecks the stack, so what both must find afterwards is kept here. */
static __thread struct {
    void *return_address;
    uint64_t mask;
    struct signal_state signals; /* which a child that is killed leaves in any state */
} call;

struct plan {
    real_function function;
    long comes_back; /* to finish_vfork(), or else straight to the program */
};

struct outcome {
    long child;
    void *return_address;
};

/* Not static: the linker may compile these apart from the assembly that calls them by name. */
struct plan plan_vfork(void *return_address);
struct outcome finish_vfork(pid_t child);

__attribute__((used)) struct plan plan_vfork(void *return_address)
{
    const uint64_t all = ~UINT64_C(0);

    self_lend();
    if (table_end() == 0 || !start_may_act())
        return (struct plan){real_find(REAL_vfork), false};
    /* A handler could jump past vfork_end(). */
    sys_call(SYS_rt_sigprocmask, SIG_BLOCK, &all, &call.mask, sizeof all);
    if (!vfork_begin()) {
        sys_call(SYS_rt_sigprocmask, SIG_SETMASK, &call.mask, NULL, sizeof all);
        return (struct plan){(real_function)fork, false};
    }
    call.return_address = return_address;
    call.signals = signal_state;
    return (struct plan){real_find(REAL_vfork), true};
}

__attribute__((used)) struct outcome finish_vfork(pid_t child)
{
    const struct outcome outcome = {child, call.return_address};

    borrower_is_vfork_child = child == 0 && self_is_borrowed();
    if (child != 0) {
        signal_state = call.signals;
        vfork_end();
    }
    sys_call(SYS_rt_sigprocmask, SIG_SETMASK, &call.mask, NULL, sizeof call.mask);
    return outcome;
}

/* On x86 the child leaves by a jump, so that a shadow stack keeps the parent's return. */
__asm__(".pushsection .text\n"
        ".globl vfork\n"
        ".type vfork, %function\n"
        "vfork:\n"
#if defined(__x86_64__)
        "    endbr64\n"
        "    mov (%rsp), %rdi\n"
        "    push %rax\n"
        "    call plan_vfork\n"
        "    pop %rcx\n"
        "    test %rdx, %rdx\n"
        "    jnz 1f\n"
        "    jmp *%rax\n"
        "1:  pop %rcx\n"
        "    call *%rax\n"
        "    mov %eax, %edi\n"
        "    call finish_vfork\n"
        "    test %eax, %eax\n"
        "    jnz 2f\n"
        "    jmp *%rdx\n"
        "2:  push %rdx\n"
        "    ret\n"
#else
        "    hint 34\n"
        "    stp x29, x30, [sp, #-16]!\n"
        "    mov x0, x30\n"
        "    bl plan_vfork\n"
        "    ldp x29, x30, [sp], #16\n"
        "    mov x16, x0\n"
        "    cbnz x1, 1f\n"
        "    br x16\n"
        "1:  blr x16\n"
        "    bl finish_vfork\n"
        "    mov x30, x1\n"
        "    ret\n"
#endif
        ".size vfork, . - vfork\n"
        ".popsection\n");

#else

EXPORT pid_t vfork(void)
{
    return fork();
}

#endif
