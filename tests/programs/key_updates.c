/* key_updates PEM COUNT SIZE: two TLS sessions send each other COUNT messages of SIZE bytes. Prints
 * how many new keys each announced, as seen in its encrypted bytes. */
#include "forwarder/remote/transport/tls.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A KeyUpdate's record has a message of 5 bytes, its type and a tag. */
enum { RECORD_HEADER_BYTES = 5, KEY_UPDATE_BYTES = 5 + 1 + 16, MAX_BYTES = 1 << 16 };

static int carry(struct tls *from, struct tls *to)
{
    const struct buffer *encrypted = tls_take(from);
    const unsigned char *bytes = (const unsigned char *)encrypted->data;
    size_t size = encrypted->size;
    int updates = 0;
    for (size_t next = 0; next < size;) {
        size_t length = (size_t)bytes[next + 3] << 8 | bytes[next + 4];
        updates += length == KEY_UPDATE_BYTES;
        next += RECORD_HEADER_BYTES + length;
    }
    assert(size <= TLS_INPUT_BYTES);
    if (size > 0) {
        memcpy(tls_input_room(to), bytes, size);
        tls_feed(to, size);
    }
    return updates;
}

static int send_message(struct tls *from, struct tls *to, int number, size_t size)
{
    static char sent[MAX_BYTES], received[MAX_BYTES];
    memset(sent, number, size);
    assert(tls_write(from, sent, size));
    int updates = carry(from, to);
    for (size_t done = 0; done < size;) {
        ssize_t moved = tls_read(to, received + done, size - done);
        assert(moved > 0);
        done += (size_t)moved;
    }
    assert(memcmp(sent, received, size) == 0 && tls_is_established(to));
    return updates;
}

int main(int argc, char **argv)
{
    assert(argc == 4);
    struct tls *server = tls_new(tls_server_context(argv[1], argv[1]), NULL);
    struct tls *client = tls_new(tls_client_context(false, NULL), "localhost");
    for (char unused; !tls_is_established(server);) {
        assert(tls_read(client, &unused, 1) == 0);
        carry(client, server);
        assert(tls_read(server, &unused, 1) == 0);
        carry(server, client);
    }
    int by_client = 0, by_server = 0;
    for (int number = 0; number < atoi(argv[2]); number++) {
        by_client += send_message(client, server, number, (size_t)atoi(argv[3]));
        by_server += send_message(server, client, number, (size_t)atoi(argv[3]));
    }
    printf("%d %d\n", by_client, by_server);
}
