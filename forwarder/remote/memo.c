#include "memo.h"

#include "util.h"

enum { PLACE_BITS = 16, MAX_ENTRY_BYTES = 2048 };

struct entry {
    uint64_t stamp;
    size_t key_size;
    size_t reply_size;
    char bytes[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct entry **places;

/* Keys are whole words. */
static size_t place_of(const struct buffer *key)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < key->size; i += sizeof(hash)) {
        uint64_t word;
        memcpy(&word, key->data + i, sizeof(word));
        hash = ((hash << 5 | hash >> 59) ^ word) * 0x9e3779b97f4a7c15U;
    }
    return hash >> (64 - PLACE_BITS);
}

bool memo_find(const struct buffer *key, uint64_t stamp, struct buffer *reply)
{
    size_t place = place_of(key);
    SCOPED_LOCK(&lock);
    const struct entry *entry = places ? places[place] : NULL;
    return entry && entry->stamp == stamp && entry->key_size == key->size &&
           memcmp(entry->bytes, key->data, key->size) == 0 &&
           buffer_append(reply, entry->bytes + key->size, entry->reply_size);
}

void memo_store(const struct buffer *key, uint64_t stamp, const void *reply, size_t size)
{
    SCOPED_LOCK(&lock);
    places = places ? places : (struct entry **)calloc(1 << PLACE_BITS, sizeof(struct entry *));
    if (!places || key->size + size > MAX_ENTRY_BYTES) {
        return;
    }
    struct entry **place = &places[place_of(key)];
    struct entry *entry = realloc(*place, sizeof(*entry) + key->size + size);
    if (entry) {
        *entry = (struct entry){stamp, key->size, size};
        memcpy(entry->bytes, key->data, key->size);
        memcpy(entry->bytes + key->size, reply, size);
        *place = entry;
    }
}

void memo_restart_in_child(void)
{
    pthread_mutex_init(&lock, NULL);
    places = NULL;
}
