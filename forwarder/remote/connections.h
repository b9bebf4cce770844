/* Further connections to the worker, for large data (wire/bulk.h). */
#ifndef CUPATCH_CONNECTIONS_H
#define CUPATCH_CONNECTIONS_H

#include "connect.h"
#include "exchange.h"

/* If any cannot be made, says so and goes on with the first alone. */
void connections_add(const struct connection *first, struct exchange *exchange);

#endif
