/* Large copies of pageable memory. They go in pieces, several at a time, so that the client, the
 * connection and the driver all work at once, and so that no message grows with the copy. */
#include "call.h"
#include "host_memory.h"
#include "remote.h"
#include "staging.h"

enum { PIECES_UNDER_WAY = 4, MIN_PIECE_BYTES = 2 << 20 };
enum { MAX_PIECE_BYTES = STAGING_BYTES / PIECES_UNDER_WAY };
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
    bool spares_mirror;
    /* Then the last piece, too, brings the mirror up to date. */
    bool may_write_mirror;
    /* The worker's memory that the GPU copies from or to; NULL if the bytes go in the calls. */
    char *staging;
};

struct piece {
    struct call call;
    struct staged_piece place;
    bool is_staged;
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
    const struct staged_piece *place = &piece->place;
    struct call_manner manner = {with_pinned_memory, piece->is_staged, copy->spares_mirror, NULL};
    char *to = copy->to + place->memory_offset;
    char *from = copy->from + place->memory_offset;
    if (piece->is_staged && copy->goes_to_device) {
        staging_fill(place);
        from = copy->staging + place->staging_offset;
    } else if (piece->is_staged) {
        to = copy->staging + place->staging_offset;
        manner.fetches = staging_is_far() ? place : NULL;
    }
    aim(copy, to, from, place->size);
    return call_start(&piece->call, copy->function, copy->arguments, manner);
}

static int finish_piece(const struct copy *copy, struct piece *piece)
{
    int status = call_finish(&piece->call);
    if (status == CUDA_SUCCESS && piece->is_staged && !copy->goes_to_device) {
        staging_drain(&piece->place);
    }
    return status;
}

static int copy_in_pieces(const struct copy *copy, size_t end)
{
    size_t piece_bytes = larger(page_floor(end / PIECES_UNDER_WAY), MIN_PIECE_BYTES);
    piece_bytes = copy->staging ? smaller(piece_bytes, MAX_PIECE_BYTES) : MIN_PIECE_BYTES;
    struct piece pieces[PIECES_UNDER_WAY];
    size_t started = 0;
    size_t finished = 0;
    int status = CUDA_SUCCESS;
    for (size_t offset = 0; finished < started || (offset < end && status == CUDA_SUCCESS);) {
        if (offset < end && status == CUDA_SUCCESS && started - finished < PIECES_UNDER_WAY) {
            size_t slot = started % PIECES_UNDER_WAY;
            pieces[slot].place = (struct staged_piece){slot * piece_bytes,
                                                       smaller(end - offset, piece_bytes), offset};
            pieces[slot].is_staged = copy->staging != NULL;
            offset += piece_bytes;
            status = start_piece(copy, &pieces[slot], copy->may_write_mirror && offset >= end);
            started += status == CUDA_SUCCESS;
        } else {
            int result = finish_piece(copy, &pieces[finished++ % PIECES_UNDER_WAY]);
            status = status == CUDA_SUCCESS ? result : status;
        }
    }
    return status;
}

static int copy_at_once(const struct copy *copy, size_t offset, size_t size)
{
    struct piece end = {.place = {.size = size, .memory_offset = offset}};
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
    copy.spares_mirror = !host_memory_overlaps_mirror((uintptr_t)copy.to, total);
    /* An empty copy waits for nothing. */
    struct call_manner whole = {.with_pinned_memory = total > 0,
                                .spares_mirror = copy.spares_mirror};
    if (total <= SMALL_COPY_BYTES || call_may_be_captured() || !copy.to || !copy.from) {
        return call_make(function, arguments, whole);
    }
    enum memory_place to = host_memory_place((uintptr_t)copy.to);
    enum memory_place from = host_memory_place((uintptr_t)copy.from);
    if (to != PLACE_PAGEABLE && from != PLACE_PAGEABLE) {
        return call_make(function, arguments, whole);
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
    if (to == PLACE_DEVICE || from == PLACE_DEVICE) {
        session_add_connections();
        copy.staging = staging_take(copy.goes_to_device ? copy.from : copy.to, body);
    }
    status = copy_in_pieces(&copy, body);
    if (copy.staging) {
        staging_give_back();
    }
    return status;
}
