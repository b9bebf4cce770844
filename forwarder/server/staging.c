#include "staging.h"

#include "driver.h"
#include "mirror.h"

#include <sys/mman.h>

static void *staging;
static atomic_bool tried_to_pin;

uintptr_t staging_init(int shared_memory)
{
    if (shared_memory < 0) {
        return 0;
    }
    staging = mmap(NULL, STAGING_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uintptr_t start = (uintptr_t)staging;
    return staging != MAP_FAILED && memory_share(start, start + STAGING_BYTES, shared_memory)
               ? start
               : 0;
}

void staging_pin(void)
{
    if (!atomic_exchange(&tried_to_pin, true)) {
        DRIVER(cuMemHostRegister_v2)(staging, STAGING_BYTES, CU_MEMHOSTREGISTER_PORTABLE);
    }
}

void staging_note_context_ended(void)
{
    tried_to_pin = false;
}
