/* The worker's side of host memory that the GPU can reach. It decides which regions there are. */
#ifndef CUPATCH_WORKER_HOST_MEMORY_H
#define CUPATCH_WORKER_HOST_MEMORY_H

#include "mirror.h"

extern struct mirror worker_mirror;

/* `shared_memory` is the file behind REGION_SHARED, or -1 if the client is not on this host. */
void host_memory_init(int shared_memory);

/* Drops the regions that a call may have freed. */
void host_memory_forget_freed(bool context_ended);

#endif
