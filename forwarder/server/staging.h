/* Memory that the worker shares with a client on its host, for large copies of pageable memory. */
#ifndef CUPATCH_STAGING_H
#define CUPATCH_STAGING_H

#include <stdint.h>

/* Returns its address, or zero if there is none. */
uintptr_t staging_init(int shared_memory);

/* Pins it in the current context, unless it is pinned. Copies are only slower if that fails. */
void staging_pin(void);
/* The pin goes with its context. */
void staging_note_context_ended(void);

#endif
