#include "trace_writer.h"

#include "guard.h"
#include "output.h"
#include "trace_file.h"
#include "trace_socket.h"
#include "util.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>

static struct output output;
static bool has_exact_path;
static enum { UNOPENED, FILE_OPEN, SOCKET_OPEN, STOPPED } state;
atomic_uint writer_current_generation = 1;
static struct place names;
static pthread_key_t thread_end_key;
THREAD_LOCAL struct place writer_own_place;

static uint32_t thread_id(void)
{
    return (uint32_t)syscall(SYS_gettid);
}

static void leave_chunk(void *argument)
{
    struct place *place = argument;
    /* An outer call still has to finish its record there. */
    if (place->open_records > 0) {
        place->chunk.start = NULL;
    }
    trace_file_leave(&place->chunk);
}

static void open_output(const struct route *route);

bool writer_init(const char *pattern, bool is_exact)
{
    static bool has_key;
    has_key = has_key || pthread_key_create(&thread_end_key, leave_chunk) == 0;
    has_exact_path = is_exact;
    state = UNOPENED;
    if (!has_key || !output_init(&output, is_exact ? NULL : "CUPATCH_TRACE", pattern)) {
        return false;
    }
    /* A block that makes no call has an empty trace. */
    if (is_exact) {
        open_output(NULL);
    }
    return true;
}

void writer_close(void)
{
    if (state == SOCKET_OPEN) {
        trace_socket_close();
    }
    trace_file_close();
    state = STOPPED;
    writer_current_generation++;
}

bool writer_restart_in_child(void)
{
    writer_close();
    trace_file_restart_in_child();
    state = has_exact_path ? STOPPED : UNOPENED;
    return !has_exact_path;
}

static void give_up(void)
{
    /* `cupatch trace` has gone, since its own command has ended. */
    if (state != SOCKET_OPEN || errno == EBADF) {
        warn("%s cannot be written: %s. The program runs on, and its trace ends here.", output.path,
             strerror(errno));
    }
    trace_file_note_failure();
    writer_close();
}

static bool open_socket(void)
{
    struct trace_header header = trace_make_header(sizeof(header) + trace_schema_size, output.run);
    state = SOCKET_OPEN;
    return trace_socket_open(output.path) && trace_socket_write(&header, sizeof(header)) &&
           trace_socket_write(trace_schema, trace_schema_size);
}

static bool open_file(void)
{
    struct trace_header header =
        trace_make_header(page_ceiling(sizeof(header) + trace_schema_size), output.run);
    state = FILE_OPEN;
    return trace_file_open(output.path, &header);
}

static void open_output(const struct route *route)
{
    if (!route) {
        output.is_stream = false;
        snprintf(output.path, sizeof(output.path), "%s", output.pattern);
    } else {
        output_claim(&output, route->table->start_directory);
    }
    struct stat status;
    bool is_socket = stat(output.path, &status) == 0 && S_ISSOCK(status.st_mode);
    if (!output.path[0]) {
        writer_close();
    } else if (output.is_stream && !is_socket) {
        warn("%s is not a file, so no trace is written. `cupatch trace` prints one.", output.path);
        writer_close();
    } else if (!(is_socket ? open_socket() : open_file())) {
        give_up();
    }
}

static bool renew_chunk(struct place *place, uint32_t thread, size_t room)
{
    leave_chunk(place);
    place->chunk.total_size =
        place->generation == writer_generation() ? place->chunk.total_size : 0;
    if (!trace_file_renew(&place->chunk, thread, room)) {
        give_up();
        return false;
    }
    place->generation = writer_generation();
    return true;
}

void writer_name(enum trace_name_kind kind, uint32_t number, const char *text)
{
    SCOPED_GUARD;
    size_t size;
    struct trace_name *name = trace_make_name(kind, number, text, &size);
    if (!name) {
        return;
    }
    if (state == SOCKET_OPEN && !trace_socket_send(0, name, size, false)) {
        give_up();
    }
    if (state == FILE_OPEN && (writer_has_room(&names, size) || renew_chunk(&names, 0, size))) {
        memcpy(names.chunk.next, name, size);
        names.chunk.next += size;
    }
    free(name);
}

struct trace_record *writer_reserve_slowly(const struct route *route, size_t size)
{
    SCOPED_GUARD;
    if (state == UNOPENED) {
        open_output(route);
    }
    if (state == SOCKET_OPEN) {
        leave_chunk(&writer_own_place);
        return calloc(1, size);
    }
    if (state != FILE_OPEN || !renew_chunk(&writer_own_place, thread_id(), size)) {
        return NULL;
    }
    pthread_setspecific(thread_end_key, &writer_own_place);
    return (struct trace_record *)writer_own_place.chunk.next;
}

void writer_send(const struct trace_record *record, bool has_ended)
{
    SCOPED_GUARD;
    size_t size = (size_t)record->words * TRACE_WORD_BYTES;
    if (state == SOCKET_OPEN && !trace_socket_send(thread_id(), record, size, has_ended)) {
        give_up();
    }
}
