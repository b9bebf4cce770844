/* Reaches the server that CUPATCH_REMOTE names, and gets a worker from it. */
#ifndef CUPATCH_CONNECT_H
#define CUPATCH_CONNECT_H

#include "protocol.h"
#include "stream.h"

struct connection {
    struct stream stream;
    char url[256];
    /* The file behind REGION_SHARED, in which each byte's offset is its address; or -1. */
    int shared_memory;
    struct welcome welcome;
};

/* On failure, has said why in one line. */
bool connection_open(struct connection *connection, uintptr_t zone_start);
void connection_close(struct connection *connection);

#endif
