#include "forwarder/remote/transport/exchange.h"

#include "common/util.h"
#include "forwarder/remote/transport/compression.h"

#include <errno.h>

/* glibc keeps seven freed blocks of a size for each thread, and is far slower with any more. */
enum { MAX_MESSAGES_AT_ONCE = 7 };
enum { MIN_COMPRESSED_BYTES = 1 << 14 };

void exchange_init(struct exchange *exchange, struct stream *stream,
                   const struct exchange_policy *policy)
{
    /* In glibc, locks and conditions of zeros are initialised ones. */
    memset(exchange, 0, sizeof(*exchange));
    exchange->streams[0] = stream;
    exchange->policy = policy;
}

void exchange_break(struct exchange *exchange, int error)
{
    if (atomic_exchange(&exchange->broken, true)) {
        return;
    }
    exchange->policy->on_broken(error);
    SCOPED_LOCK(&exchange->lock);
    for (size_t lane = 0; lane < MAX_LANES; lane++) {
        pthread_cond_signal(&exchange->mailboxes[lane].changed);
    }
}

static bool read_uncounted(struct exchange *exchange, size_t connection, void *data, size_t size)
{
    if (!exchange->broken && !stream_read(exchange->streams[connection], data, size)) {
        exchange_break(exchange, errno);
    }
    return !exchange->broken;
}

bool exchange_read_on(struct exchange *exchange, size_t connection, void *data, size_t size)
{
    exchange->bytes_received += size;
    return read_uncounted(exchange, connection, data, size);
}

static bool count_or_break(struct exchange *exchange, _Atomic uint64_t *count, ssize_t moved)
{
    if (moved < 0) {
        exchange_break(exchange, errno);
    } else {
        *count += (size_t)moved;
    }
    return !exchange->broken;
}

bool exchange_decompress_on(struct exchange *exchange, size_t connection, void *data, size_t size)
{
    return !exchange->broken &&
           count_or_break(exchange, &exchange->bytes_received,
                          compression_read(exchange->streams[connection], data, size));
}

bool exchange_compress_on(struct exchange *exchange, size_t connection, const void *data,
                          size_t size)
{
    return !exchange->broken &&
           count_or_break(exchange, &exchange->bytes_sent,
                          compression_write(exchange->streams[connection], data, size));
}

bool exchange_read_message(struct exchange *exchange, size_t connection, struct message **message,
                           size_t *capacity)
{
    struct message_header header;
    if (!read_uncounted(exchange, connection, &header, sizeof(header))) {
        return false;
    }
    if (header.size > MAX_MESSAGE_BYTES || header.lane >= MAX_LANES) {
        exchange_break(exchange, EBADMSG);
        return false;
    }
    if (!*message || header.size > *capacity) {
        free(*message);
        *capacity = header.size;
        *message = malloc(sizeof(**message) + header.size);
    }
    if (!*message) {
        exchange_break(exchange, ENOMEM);
        return false;
    }
    **message = (struct message){.header = header};
    if (header.type & MESSAGE_IS_COMPRESSED) {
        (*message)->header.type ^= MESSAGE_IS_COMPRESSED;
        exchange->bytes_received += sizeof(header);
        return exchange_decompress_on(exchange, connection, (*message)->payload, header.size);
    }
    exchange->bytes_received += sizeof(header) + header.size;
    return read_uncounted(exchange, connection, (*message)->payload, header.size);
}

/* Returns a message for a lane, or NULL after any other. */
static struct message *read_message(struct exchange *exchange)
{
    struct message *message = NULL;
    size_t capacity = 0;
    if (exchange_read_message(exchange, 0, &message, &capacity) &&
        exchange->policy->inspect(message)) {
        return message;
    }
    free(message);
    return NULL;
}

static bool ensure_attended(struct exchange *exchange, unsigned int lane)
{
    struct mailbox *mailbox = &exchange->mailboxes[lane];
    if (!mailbox->attended && (mailbox->first || mailbox->collected)) {
        mailbox->attended = exchange->policy->attend(lane);
        return mailbox->attended;
    }
    return true;
}

static bool has_whole_call(const struct stream *stream)
{
    struct message_header header;
    size_t size = stream->input_end - stream->input_start;
    if (size < sizeof(header)) {
        return false;
    }
    memcpy(&header, stream->input + stream->input_start, sizeof(header));
    return header.type == MESSAGE_CALL && header.size <= size - sizeof(header);
}

/* Calls that have arrived with the first are read too, which saves taking the lock for each. */
static struct message *read_messages(struct exchange *exchange)
{
    struct message *first = NULL;
    struct message **link = &first;
    size_t count = 0;
    do {
        *link = read_message(exchange);
        link = *link ? &(*link)->next : link;
    } while (first && ++count < MAX_MESSAGES_AT_ONCE && !exchange->broken &&
             has_whole_call(exchange->streams[0]));
    return first;
}

/* True if a thread that was asleep now has work. */
static bool post(struct exchange *exchange, struct message *message)
{
    struct mailbox *mailbox = &exchange->mailboxes[message->header.lane];
    *(mailbox->first ? &mailbox->last->next : &mailbox->first) = message;
    mailbox->last = message;
    if (mailbox->sleeping) {
        pthread_cond_signal(&mailbox->changed);
    }
    return mailbox->sleeping || !mailbox->attended;
}

/* Called and returns with the lock held. Returns as `post` does. */
static bool read_and_post(struct exchange *exchange)
{
    exchange->reading = true;
    pthread_mutex_unlock(&exchange->lock);
    struct message *next = read_messages(exchange);
    pthread_mutex_lock(&exchange->lock);
    exchange->reading = false;
    bool woke = false;
    bool attended = true;
    while (next) {
        struct message *message = next;
        next = message->next;
        message->next = NULL;
        woke |= post(exchange, message);
        attended &= ensure_attended(exchange, message->header.lane);
    }
    if (!attended) {
        pthread_mutex_unlock(&exchange->lock);
        exchange_break(exchange, EAGAIN);
        pthread_mutex_lock(&exchange->lock);
    }
    return woke;
}

static void sleep_on(struct exchange *exchange, struct mailbox *mailbox, bool may_read)
{
    if (may_read) {
        mailbox->next_sleeper = exchange->sleepers;
        exchange->sleepers = mailbox;
    }
    mailbox->sleeping = true;
    pthread_cond_wait(&mailbox->changed, &exchange->lock);
    mailbox->sleeping = false;
    for (struct mailbox **link = &exchange->sleepers; *link; link = &(*link)->next_sleeper) {
        if (*link == mailbox) {
            *link = mailbox->next_sleeper;
            break;
        }
    }
}

static void wake_a_reader(struct exchange *exchange)
{
    if (exchange->sleepers && !exchange->reading) {
        pthread_cond_signal(&exchange->sleepers->changed);
    }
}

static void collect(struct exchange *exchange, struct mailbox *mailbox, bool may_read)
{
    bool passed_on = false;
    SCOPED_LOCK(&exchange->lock);
    while (!mailbox->first && !exchange->broken) {
        if (may_read && !exchange->reading && !passed_on) {
            passed_on = read_and_post(exchange) && !exchange->policy->readers_leave;
        } else {
            sleep_on(exchange, mailbox, may_read);
            passed_on = false;
        }
    }
    if (exchange->policy->readers_leave) {
        wake_a_reader(exchange);
    }
    mailbox->collected = mailbox->first;
    mailbox->first = NULL;
}

struct message *exchange_receive(struct exchange *exchange, unsigned int lane, bool may_read)
{
    struct mailbox *mailbox = &exchange->mailboxes[lane];
    if (!mailbox->collected) {
        collect(exchange, mailbox, may_read);
    }
    struct message *message = mailbox->collected;
    mailbox->collected = message ? message->next : NULL;
    return message;
}

void exchange_poll(struct exchange *exchange)
{
    bool passed_on = false;
    SCOPED_LOCK(&exchange->lock);
    while (!passed_on && !exchange->reading && !exchange->broken &&
           stream_is_readable(exchange->streams[0])) {
        passed_on = read_and_post(exchange);
    }
    if (!passed_on || exchange->policy->readers_leave) {
        wake_a_reader(exchange);
    }
}

int exchange_join(struct exchange *exchange, unsigned int first, unsigned int end)
{
    SCOPED_LOCK(&exchange->lock);
    for (unsigned int lane = first; lane < end; lane++) {
        if (!exchange->mailboxes[lane].attended) {
            exchange->mailboxes[lane].attended = true;
            return (int)lane;
        }
    }
    return -1;
}

void exchange_leave(struct exchange *exchange, unsigned int lane)
{
    pthread_mutex_lock(&exchange->lock);
    exchange->mailboxes[lane].attended = false;
    bool attended = ensure_attended(exchange, lane);
    wake_a_reader(exchange);
    pthread_mutex_unlock(&exchange->lock);
    if (!attended) {
        exchange_break(exchange, EAGAIN);
    }
}

static bool write_with(__typeof__(stream_write) *writer, struct exchange *exchange,
                       size_t connection, const void *data, size_t size)
{
    if (!exchange->broken && !writer(exchange->streams[connection], data, size)) {
        exchange_break(exchange, errno);
    }
    exchange->bytes_sent += size;
    return !exchange->broken;
}

bool exchange_write_on(struct exchange *exchange, size_t connection, const void *data, size_t size)
{
    return write_with(stream_write, exchange, connection, data, size);
}

bool exchange_lend_on(struct exchange *exchange, size_t connection, const void *data, size_t size)
{
    return write_with(stream_write_lent, exchange, connection, data, size);
}

bool exchange_write_messages(struct exchange *exchange, size_t connection, const void *messages,
                             size_t size)
{
    const char *unsent = messages;
    const char *end = unsent + size;
    for (const char *next = unsent; exchange->compresses && end - next > MIN_COMPRESSED_BYTES;) {
        struct message_header header;
        memcpy(&header, next, sizeof(header));
        const char *payload = next + sizeof(header);
        if (header.size >= MIN_COMPRESSED_BYTES) {
            header.type |= MESSAGE_IS_COMPRESSED;
            exchange_write_on(exchange, connection, unsent, (size_t)(next - unsent));
            exchange_write_on(exchange, connection, &header, sizeof(header));
            exchange_compress_on(exchange, connection, payload, header.size);
            unsent = payload + header.size;
        }
        next = payload + header.size;
    }
    return exchange_write_on(exchange, connection, unsent, (size_t)(end - unsent));
}

bool exchange_write_buffer(struct exchange *exchange, size_t connection, struct buffer *messages)
{
    if (exchange->compresses) {
        return exchange_write_messages(exchange, connection, messages->data, messages->size);
    }
    ssize_t size = (ssize_t)messages->size;
    return !exchange->broken &&
           count_or_break(exchange, &exchange->bytes_sent,
                          stream_write_buffer(exchange->streams[connection], messages) ? size : -1);
}

bool exchange_write(struct exchange *exchange, const void *messages, size_t size)
{
    return exchange->compresses ? exchange_write_messages(exchange, 0, messages, size)
                                : exchange_write_on(exchange, 0, messages, size);
}

bool exchange_send(struct exchange *exchange, struct message_header header, const void *payload,
                   size_t size)
{
    header.size = (uint32_t)size;
    return exchange_write_on(exchange, 0, &header, sizeof(header)) &&
           exchange_write_on(exchange, 0, payload, size);
}

void message_begin(struct buffer *buffer)
{
    buffer->size = sizeof(struct message_header);
}

void message_end(struct buffer *buffer, struct message_header header)
{
    header.size = (uint32_t)(buffer->size - sizeof(header));
    memcpy(buffer->data, &header, sizeof(header));
}
