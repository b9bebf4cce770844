/* Keeps a client within the server's limit on GPU memory.
 *
 * A call that gets or gives back memory has a guard, which charges it to the ledger before the
 * driver sees it. No launch has one, and without a limit no call has.
 */
#ifndef CUPATCH_MEMORY_LIMIT_H
#define CUPATCH_MEMORY_LIMIT_H

#include "api.h"
#include "function_table.h"

/* Stands in for the function's entry in worker_invokers. */
typedef CUresult (*memory_guard)(unsigned int function, void *arguments);

extern memory_guard memory_guards[DESCRIBED_FUNCTION_COUNT];

void memory_limit_init(void);

#endif
