#include "forwarder/trace/profile/nodes.h"

#include "common/after_fork.h"
#include "common/buffer.h"
#include "forwarder/trace/trace_writer.h"

enum { FIRST_CAPACITY = 1 << 10, MAX_TEXT_BYTES = 1 << 13 };

struct slot {
    uint64_t key;
    uint32_t number; /* zero in an empty one */
};

/* An open-addressing table, at most half full. */
static struct table {
    struct slot *slots;
    size_t capacity;
    size_t used;
    uint32_t count;
} nodes;

static void reset_in_child(void)
{
    nodes = (struct table){0};
}
AFTER_FORK_IN_CHILD(reset_in_child);

static struct slot *slot_for(const struct table *table, uint64_t key)
{
    size_t i = key & (table->capacity - 1);
    while (table->slots[i].number && table->slots[i].key != key) {
        i = (i + 1) & (table->capacity - 1);
    }
    return &table->slots[i];
}

uint32_t node_find(uint64_t key)
{
    return nodes.slots ? slot_for(&nodes, key)->number : 0;
}

static bool grow(void)
{
    size_t capacity = larger(2 * nodes.capacity, FIRST_CAPACITY);
    struct table grown = {calloc(capacity, sizeof(struct slot)), capacity, nodes.used, nodes.count};
    if (!grown.slots) {
        return false;
    }
    for (size_t i = 0; i < nodes.capacity; i++) {
        if (nodes.slots[i].number) {
            *slot_for(&grown, nodes.slots[i].key) = nodes.slots[i];
        }
    }
    free(nodes.slots);
    nodes = grown;
    return true;
}

bool node_add_key(uint64_t key, uint32_t number)
{
    if (nodes.used >= nodes.capacity / 2 && !grow()) {
        return false;
    }
    *slot_for(&nodes, key) = (struct slot){key, number};
    nodes.used++;
    return true;
}

node_writer *nodes_writer = nodes_write_to_trace;

void nodes_write_to_trace(const struct route *route, uint16_t kind, uint32_t number,
                          const void *body, size_t size)
{
    writer_open(route);
    writer_entry(kind, number, body, size);
}

uint32_t node_add(const struct route *route, uint64_t key, struct node_content content)
{
    SCOPED_BUFFER(body);
    bool has_room = buffer_append(&body, content.fields, content.size);
    for (size_t i = 0; i < ARRAY_LENGTH(content.texts) && content.texts[i]; i++) {
        has_room &=
            buffer_append(&body, content.texts[i], strnlen(content.texts[i], MAX_TEXT_BYTES));
        has_room &= buffer_append(&body, "", 1);
    }
    if (!has_room || !node_add_key(key, nodes.count + 1)) {
        return 0;
    }
    nodes_writer(route, (uint16_t)content.kind, ++nodes.count, body.data, body.size);
    return nodes.count;
}
