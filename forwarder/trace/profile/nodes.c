#include "forwarder/trace/profile/nodes.h"

#include "common/after_fork.h"
#include "common/buffer.h"
#include "forwarder/trace/trace_writer.h"

enum { FIRST_CAPACITY = 1 << 10, MAX_TEXT_BYTES = 1 << 13 };

struct slot {
    uint64_t key;
    /* Zero in an empty one. It is set last. */
    _Atomic uint32_t number;
};

/* It has open addressing, and is at most half full. */
struct table {
    /* A thread may still be reading that. All of them together are smaller than this one. */
    struct table *outgrown;
    size_t capacity;
    struct slot slots[];
};

static struct {
    struct table *_Atomic table;
    size_t key_count;
    uint32_t count;
} nodes;

static void reset_in_child(void)
{
    memset(&nodes, 0, sizeof(nodes));
}
AFTER_FORK_IN_CHILD(reset_in_child);

HOT uint32_t node_find(uint64_t key)
{
    const struct table *table = nodes.table;
    for (size_t i = key; table; i++) {
        const struct slot *slot = &table->slots[i & (table->capacity - 1)];
        uint32_t number = slot->number;
        if (!number || slot->key == key) {
            return number;
        }
    }
    return 0;
}

static void insert(struct table *table, uint64_t key, uint32_t number)
{
    size_t i = key & (table->capacity - 1);
    while (table->slots[i].number) {
        i = (i + 1) & (table->capacity - 1);
    }
    table->slots[i].key = key;
    table->slots[i].number = number;
}

static bool grow(void)
{
    struct table *old = nodes.table;
    size_t capacity = old ? 2 * old->capacity : FIRST_CAPACITY;
    struct table *grown = calloc(1, sizeof(*grown) + (capacity * sizeof(struct slot)));
    if (!grown) {
        return false;
    }
    grown->outgrown = old;
    grown->capacity = capacity;
    for (size_t i = 0; old && i < old->capacity; i++) {
        if (old->slots[i].number) {
            insert(grown, old->slots[i].key, old->slots[i].number);
        }
    }
    nodes.table = grown;
    return true;
}

static bool make_room(void)
{
    return (nodes.table && nodes.key_count < nodes.table->capacity / 2) || grow();
}

void node_add_key(uint64_t key, uint32_t number)
{
    if (number && make_room()) {
        insert(nodes.table, key, number);
        nodes.key_count++;
    }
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
    if (!has_room || !make_room()) {
        return 0;
    }
    nodes_writer(route, (uint16_t)content.kind, ++nodes.count, body.data, body.size);
    /* Only now, so that no other thread's call refers to it before it is in the file. */
    node_add_key(key, nodes.count);
    return nodes.count;
}
