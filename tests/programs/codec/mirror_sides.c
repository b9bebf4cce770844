/* mirror_sides TEST: finds and applies changes to a block, with no connection between the sides. */
#include "forwarder/memory/mirror.h"
#include "forwarder/memory/wide_lines.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct side {
    _Alignas(BLOCK_BYTES) char memory[BLOCK_BYTES];
    char twin[BLOCK_BYTES];
};

static struct block_share share_of(struct side *side)
{
    return (struct block_share){side->twin, 0, BLOCK_BYTES, 0, side->memory};
}

/* As mirror_apply does. Returns the address of a conflict, or zero. */
static uintptr_t apply(const struct buffer *message, struct side *side)
{
    uintptr_t conflict = 0;
    for (enum difference_pass pass = ALL_BUT_LONE_WORDS; pass <= LONE_WORDS; pass++) {
        for (size_t at = 0; at < message->size;
             at += difference_size(message->data + at, message->size - at)) {
            difference_apply((void *)(message->data + at), share_of(side), pass, &conflict);
        }
    }
    return conflict;
}

static void note(struct mirror *mirror, const uintptr_t *addresses, size_t count)
{
    SCOPED_BUFFER(found);
    for (size_t i = 0; i < count; i++) {
        buffer_append(&found, &(struct lone_word){addresses[i]}, sizeof(struct lone_word));
    }
    assert(lone_words_note(mirror, &found, &(bool){false}));
}

/* A kernel changes a word again while it is being sent. It was found before, at this offset. */
static void send_busy_word(size_t earlier_offset)
{
    static struct side own, peer;
    static struct mirror mirror;
    uintptr_t start = (uintptr_t)own.memory;
    assert(mirror_add(&mirror, (struct region){start, start + BLOCK_BYTES, REGION_REGISTERED}));
    note(&mirror, (uintptr_t[]){start + earlier_offset, start}, 2);
    own.memory[1] = 1;
    lone_words_read(&mirror);
    own.memory[1] = 2;
    SCOPED_BUFFER(message);
    assert(lone_words_take(&mirror, 0, UINTPTR_MAX, &message));
    uintptr_t conflict = apply(&message, &peer);
    printf("%s, %d\n", conflict ? "a conflict" : "no conflict", peer.memory[1]);
}

#ifdef __x86_64__

static void scribble(char *block, int runs, int longest)
{
    for (; runs > 0; runs--) {
        for (int at = rand() % BLOCK_BYTES, left = rand() % longest + 1; left && at < BLOCK_BYTES;
             left--) {
            block[at++] = (char)rand();
        }
    }
}

struct outcome {
    struct side sender, receiver;
    char message[2 * BLOCK_BYTES];
    uintptr_t conflict;
    size_t lone_bytes;
};

static void exchange(struct outcome *outcome, unsigned int seed)
{
    srand(seed);
    memset(outcome, 0, sizeof(*outcome));
    struct side *sender = &outcome->sender, *receiver = &outcome->receiver;
    scribble(sender->twin, 4, BLOCK_BYTES);
    memcpy(sender->memory, sender->twin, BLOCK_BYTES);
    *receiver = *sender;
    scribble(sender->memory, rand() % 4, 2 * BLOCK_BYTES);
    scribble(sender->memory, rand() % 4, 12);
    /* The receiver has changes of its own, which it may have sent. */
    scribble(receiver->memory, rand() % 3, 4);
    if (rand() % 2) {
        memcpy(receiver->twin, receiver->memory, BLOCK_BYTES);
    }
    SCOPED_BUFFER(message);
    SCOPED_BUFFER(lone_words);
    assert(difference_find(BLOCK_BYTES, sender->memory, share_of(sender), &message, &lone_words));
    for (size_t at = 0; at < lone_words.size; at += sizeof(struct lone_word)) {
        difference_take_word(*(struct lone_word *)(lone_words.data + at), share_of(sender),
                             &message);
    }
    assert(memcmp(sender->memory, sender->twin, BLOCK_BYTES) == 0);
    memcpy(outcome->message, message.data, message.size);
    outcome->lone_bytes = lone_words.size;
    outcome->conflict = apply(&message, receiver);
}

static void compare_widths(void)
{
    static struct outcome wide, plain;
    int conflicts = 0;
    for (unsigned int seed = 0; seed < 20000; seed++) {
        has_wide_lines = true;
        exchange(&wide, seed);
        has_wide_lines = false;
        exchange(&plain, seed);
        assert(memcmp(&wide, &plain, sizeof(wide)) == 0);
        conflicts += wide.conflict != 0;
        uint64_t word = ((uint64_t *)wide.sender.memory)[seed % (BLOCK_BYTES / WORD_BYTES)];
        assert(wide_lines_may_hold(wide.sender.memory, BLOCK_BYTES, word, word));
    }
    assert(conflicts > 1000 && conflicts < 19000);
    assert(!wide_lines_may_hold((char[LINE_BYTES]){1}, LINE_BYTES, 2, 9));
    puts("the same");
}

#endif

int main(int argc, char **argv)
{
    assert(argc == 2);
    if (strcmp(argv[1], "widths") != 0) {
        send_busy_word((size_t)atoi(argv[1]));
    } else if (!has_wide_lines) {
        puts("no AVX-512");
    } else {
#ifdef __x86_64__
        compare_widths();
#endif
    }
}
