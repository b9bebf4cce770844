/* Large copies of pageable memory. They go in pieces, several at a time, so that the client, the
 * connection and the driver all work at once, and so that no message grows with the copy. */
#include "call.h"
#include "host_memory.h"
#include "remote.h"

enum { PIECE_BYTES = 1 << 20, PIECES_UNDER_WAY = STAGING_BYTES / PIECE_BYTES };
enum { SMALL_COPY_BYTES = 4 << 20 };
/* The piece at the end. */
enum { END_BYTES = 4096 };

struct copy {
    unsigned int function;
    void *arguments;
    void *destination_slot;
    void *source_slot;
    size_t *size_slot;
    char *to;
    char *from;
    bool goes_to_device;
    /* Then the last piece, too, brings the mirror up to date. */
    bool may_write_mirror;
    /* Memory that the worker has too, or NULL. The GPU copies straight from or to it. */
    char *staging;
};

struct piece {
    struct call call;
    size_t offset;
    size_t size;
    char *staged;
};

static void aim(const struct copy *copy, char *to, char *from, size_t size)
{
    slot_set(copy->destination_slot, to);
    slot_set(copy->source_slot, from);
    *copy->size_slot = size;
}

/* A copy's reply needs nothing of its arguments, so all pieces can share them. */
static int start_piece(const struct copy *copy, struct piece *piece, bool with_pinned_memory)
{
    char *to = copy->to + piece->offset;
    char *from = copy->from + piece->offset;
    if (piece->staged && copy->goes_to_device) {
        from = memcpy(piece->staged, from, piece->size);
    } else if (piece->staged) {
        to = piece->staged;
    }
    aim(copy, to, from, piece->size);
    return call_start(&piece->call, copy->function, copy->arguments, with_pinned_memory,
                      piece->staged != NULL);
}

static int finish_piece(const struct copy *copy, struct piece *piece)
{
    int status = call_finish(&piece->call);
    if (status == CUDA_SUCCESS && piece->staged && !copy->goes_to_device) {
        memcpy(copy->to + piece->offset, piece->staged, piece->size);
    }
    return status;
}

static int copy_in_pieces(const struct copy *copy, size_t offset, size_t end)
{
    struct piece pieces[PIECES_UNDER_WAY];
    size_t started = 0;
    size_t finished = 0;
    int status = CUDA_SUCCESS;
    while (finished < started || (offset < end && status == CUDA_SUCCESS)) {
        if (offset < end && status == CUDA_SUCCESS && started - finished < PIECES_UNDER_WAY) {
            size_t place = started % PIECES_UNDER_WAY;
            pieces[place].offset = offset;
            pieces[place].size = smaller(end - offset, PIECE_BYTES);
            pieces[place].staged = copy->staging ? copy->staging + (place * PIECE_BYTES) : NULL;
            status = start_piece(copy, &pieces[place],
                                 copy->may_write_mirror && offset + PIECE_BYTES >= end);
            started += status == CUDA_SUCCESS;
            offset += PIECE_BYTES;
        } else {
            int result = finish_piece(copy, &pieces[finished++ % PIECES_UNDER_WAY]);
            status = status == CUDA_SUCCESS ? result : status;
        }
    }
    return status;
}

static int copy_at_once(const struct copy *copy, size_t offset, size_t size)
{
    struct piece end = {.offset = offset, .size = size};
    int status = start_piece(copy, &end, true);
    return status == CUDA_SUCCESS ? finish_piece(copy, &end) : status;
}

int remote_copy(unsigned int function, void *arguments, void *destination, void *source,
                size_t *size)
{
    struct copy copy = {function,
                        arguments,
                        destination,
                        source,
                        size,
                        .to = slot_get(destination),
                        .from = slot_get(source)};
    size_t total = *size;
    if (total <= SMALL_COPY_BYTES || call_may_be_captured() || !copy.to || !copy.from) {
        return remote_call(function, arguments);
    }
    enum memory_place to = host_memory_place((uintptr_t)copy.to);
    enum memory_place from = host_memory_place((uintptr_t)copy.from);
    if (to != PLACE_PAGEABLE && from != PLACE_PAGEABLE) {
        return remote_call(function, arguments);
    }
    SCOPED_UNNOTICED;
    /* The end goes first, so that a copy that runs off its allocation fails with nothing written.
     * It also does all that a copy means for pinned memory. */
    size_t body = (total - 1) / END_BYTES * END_BYTES;
    int status = copy_at_once(&copy, body, total - body);
    if (status != CUDA_SUCCESS) {
        return status;
    }
    copy.may_write_mirror = from == PLACE_PAGEABLE && host_memory_is_mirrored();
    copy.goes_to_device = to == PLACE_DEVICE;
    copy.staging = to == PLACE_DEVICE || from == PLACE_DEVICE ? session_take_staging() : NULL;
    status = copy_in_pieces(&copy, 0, body);
    if (copy.staging) {
        session_give_back_staging();
    }
    return status;
}
