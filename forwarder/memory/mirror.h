/* Keeps host memory that the GPU can reach the same in the client and in its worker.
 *
 * Each side keeps a twin of every region: the content that the two last agreed on. It sends the
 * bytes that differ from the twin, and only those, because the program and the GPU may be writing
 * to neighbouring bytes. Page protection could not do this: it sees nothing that the GPU writes,
 * and makes read(2) into the memory fail.
 *
 * If both sides change a byte before either has heard of the other's change, no order of the two
 * gives what one memory would hold. That is a conflict: it is reported, one change is lost, and the
 * two copies are made the same again (remote/transport/repairs.h).
 *
 * To compare takes time, so two sorts of region are compared only in part: a dormant one, which
 * kernels cannot reach (windows.h), and one that the client holds only where the program touches it
 * (units.h).
 */
#ifndef CUPATCH_MIRROR_H
#define CUPATCH_MIRROR_H

#include "forwarder/memory/address_zones.h"
#include "forwarder/memory/lone_words.h"
#include "forwarder/memory/polled_blocks.h"
#include "forwarder/memory/units.h"
#include "forwarder/memory/windows.h"

#include <pthread.h>
#include <stdatomic.h>

/* What a thread compares at a time, under one lock. Its changes stay in the cache until they are
 * sent. */
enum { CHUNK_BYTES = 1 << 18 };

enum region_kind {
    REGION_NONE,
    /* Pinned memory that both processes map. Every other kind is mirrored. */
    REGION_SHARED,
    REGION_PINNED,
    REGION_MANAGED,
    /* The program's own, pinned with cuMemHostRegister. */
    REGION_REGISTERED,
    /* The program's own and pageable, but the driver copies to or from it at some later time. */
    REGION_BORROWED,
    /* Host memory from one of the driver's pools. */
    REGION_POOLED,
    /* Host memory from cuMemCreate, in a mapping that only cupatch uses. */
    REGION_BACKING,
    /* One of the program's mappings of that. It needs no mirror of its own. */
    REGION_ALIAS,
};

/* How much of a mirrored region is compared. All but the first sort are of whole pages. */
enum region_upkeep { UPKEEP_WHOLE, UPKEEP_DORMANT, UPKEEP_BY_UNIT };

struct address_range {
    uintptr_t start;
    uintptr_t end;
};

struct region {
    uintptr_t start;
    uintptr_t end;
    enum region_kind kind;
    unsigned int flags; /* for its owner's use */
    char *twin;         /* from the start of the first page */
    /* The worker's number for it. Changes to an earlier region at its address may be on their way.
     */
    uint32_t serial;
    bool is_tracked;
    enum region_upkeep upkeep;
    /* This side finds the bytes at their address plus this. */
    uintptr_t view_offset;
    /* With UPKEEP_BY_UNIT. They need the mirror's lock. */
    struct units *units;
    /* Of an allocation from pinned_allocator.h. The shadow may be NULL. */
    unsigned int allocation_flags;
    void *shadow;
    /* The recorder's: a replay may not have what the twin has here. None if the end is zero. */
    uintptr_t unsent_start;
    uintptr_t unsent_end;
};

struct pending_repairs {
    pthread_mutex_t lock;
    uint64_t *blocks;
    atomic_size_t count;
};

struct mirror {
    pthread_rwlock_t lock;
    struct region *regions; /* sorted, and never overlapping */
    size_t count;
    pthread_mutex_t chunk_locks[64];
    /* The starts of the regions that have a twin and are not dormant, sorted. */
    uintptr_t *awake;
    size_t awake_count;
    struct windows windows;
    /* How many regions and windows need comparing. */
    atomic_size_t mirrored;
    /* All dormant regions lie between these two, which mean nothing while there is none. */
    atomic_size_t dormant_count;
    _Atomic uintptr_t dormant_start;
    _Atomic uintptr_t dormant_end;
    struct polled_blocks polled;
    struct watched_words watched;
    /* These say how far each side has got through the other's changes. `bytes_found` is the size of
     * this side's, and grows under the lock of the changed block. `bytes_sent` catches up at the
     * end of each sending. `bytes_applied` counts the peer's, by whole messages. */
    _Atomic uint64_t bytes_found;
    _Atomic uint64_t bytes_sent;
    _Atomic uint64_t bytes_applied;
    struct pending_repairs repairs;
    /* Whether both sides get this side's copy after a conflict. True in the client. */
    bool prevails;
    /* Whether this side's changes wake the dormant regions that they point to. Likewise. */
    bool wakes_by_changes;
    /* What a comparison takes when it finds little: on the clock, and of all threads together. */
    _Atomic int64_t comparison_time;
    int64_t comparison_cost;
    _Atomic int64_t next_due;
    /* Regions of these kinds (a mask of 1 << kind) can be unmapped without notice. They are read
     * through `read_safely`, which returns false where they were. */
    unsigned int fragile_kinds;
    bool (*read_safely)(void *destination, uintptr_t source, size_t size);
    /* For tracked regions: as written_pages_take. */
    uintptr_t (*take_written)(uintptr_t *start, uintptr_t *end);
    /* If set, hears of a long run of pages before the peer's changes are written to it. */
    void (*will_write)(struct mirror *mirror, uintptr_t start, size_t size);
    /* If set, hears of an address in each message that has conflicts. It must not send. */
    void (*on_conflict)(struct mirror *mirror, uintptr_t address);
};

/* The twin starts as zeros. Replaces whatever part of other regions it overlaps. */
bool mirror_add(struct mirror *mirror, struct region region);
/* Takes out what a region of this range would replace. */
bool mirror_clear(struct mirror *mirror, struct address_range range);
void mirror_remove(struct mirror *mirror, uintptr_t start);

/* The first region that ends after `address`; its kind is REGION_NONE if there is none. */
struct region mirror_next(struct mirror *mirror, uintptr_t address);
struct region mirror_next_locked(const struct mirror *mirror, uintptr_t address);
/* The same, among those that have a twin and are not dormant. */
struct region mirror_next_awake(struct mirror *mirror, uintptr_t address);
/* Its place in the list. */
size_t mirror_position(const struct mirror *mirror, uintptr_t address);
/* The region that holds `address`, likewise. */
struct region mirror_find(struct mirror *mirror, uintptr_t address);

/* Has a dormant region compared whole from now on. False if it is not dormant, or is gone. */
bool mirror_wake(struct mirror *mirror, uintptr_t start, uint32_t serial);

/* Between the writes to a line and to its twin, a comparison would take the line for changed. */
pthread_mutex_t *mirror_lock_for(struct mirror *mirror, uintptr_t address);
/* A region's part of the block that holds `address`. */
struct block_share mirror_share_of(const struct region *region, uintptr_t address);
/* The bytes of that block, or a copy of them in `room`. NULL if the memory has gone. */
const char *mirror_read_block(const struct mirror *mirror, const struct region *region,
                              uintptr_t block, char *room);

/* Makes a range readable, writable and zero, without touching the rest of its edge pages. */
bool memory_open_zeroed(uintptr_t start, uintptr_t end);
/* Gives back the whole pages of a range, and keeps their addresses reserved. */
void memory_close(uintptr_t start, uintptr_t end);
/* Makes whole pages of private memory zero, and gives them back if Linux lets it. */
void memory_clear(void *start, size_t size);
/* Asks for huge pages, which make large memory quicker to pin and to compare. */
void memory_prefer_huge_pages(void *start, size_t size);
/* Maps a range from a file in which each byte's offset is its address. */
bool memory_share(uintptr_t start, uintptr_t end, int fd);
/* Reserves addresses that must be free. */
bool memory_reserve(uintptr_t start, uintptr_t end);

#endif
