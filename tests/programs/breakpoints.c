/* A count that owes nothing to cupatch, for LD_PRELOAD: a breakpoint on each function named in the
 * file $FUNCTIONS. Each call from outside the driver adds a line to $HITS. One thread only. */
#include "driver_api.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

enum { INT3 = 0xcc, TRAP_FLAG = 0x100, PAGE = 4096 };

static struct breakpoint {
    char name[128];
    unsigned char *code;
    unsigned char original;
} breakpoints[2048], *stepping;
static int hits;

static int same_library(void *a, void *b)
{
    Dl_info first, second;
    return dladdr(a, &first) && dladdr(b, &second) && first.dli_fbase == second.dli_fbase;
}

static void on_trap(int signal, siginfo_t *info, void *context)
{
    (void)signal, (void)info;
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    registers[REG_EFL] ^= TRAP_FLAG;
    if (stepping) {
        *stepping->code = INT3;
        stepping = NULL;
        return;
    }
    registers[REG_RIP]--;
    for (stepping = breakpoints; (greg_t)stepping->code != registers[REG_RIP]; stepping++) {
    }
    *stepping->code = stepping->original;
    if (!same_library(stepping->code, *(void **)registers[REG_RSP])) {
        dprintf(hits, "%s\n", stepping->name);
    }
}

__attribute__((constructor)) static void arm(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    FILE *names = fopen(getenv("FUNCTIONS"), "r");
    hits = open(getenv("HITS"), O_WRONLY | O_CREAT | O_TRUNC, 0600);
    CHECK(driver && names && hits >= 0);
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO}, NULL);
    for (struct breakpoint *next = breakpoints; fscanf(names, "%127s", next->name) == 1; next++) {
        next->code = dlsym(driver, next->name);
        void *page = (void *)((uintptr_t)next->code & -(uintptr_t)PAGE);
        CHECK(mprotect(page, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
        next->original = *next->code;
        *next->code = INT3;
    }
}
