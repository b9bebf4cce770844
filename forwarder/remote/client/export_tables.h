/* The client's stand-ins for the driver's private tables. */
#ifndef CUPATCH_EXPORT_TABLES_H
#define CUPATCH_EXPORT_TABLES_H

#include "forwarder/remote/transport/private_tables.h"

#include <pthread.h>

struct export_tables {
    pthread_mutex_t lock;
    const uint64_t *built[PRIVATE_TABLE_COUNT];
};

/* Builds a stand-in for the table that the worker has at `address`, and that holds `words` there.
 * `relay_check` takes the place of the start-up check. NULL if that cannot be done. */
const uint64_t *export_table_build(enum private_table table, uintptr_t address,
                                   const uint64_t *words, void *relay_check);

#endif
