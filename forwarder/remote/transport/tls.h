/* TLS 1.3 from the system's OpenSSL, which is loaded only when it is used.
 *
 * A session never touches a socket: it turns plain bytes into encrypted ones and back. So one
 * thread can wait to send while another receives, and no write can raise SIGPIPE.
 */
#ifndef CUPATCH_TLS_H
#define CUPATCH_TLS_H

#include "common/buffer.h"

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

enum { TLS_FINGERPRINT_BYTES = 32, TLS_INPUT_BYTES = 1 << 16 };

struct tls_context;
struct tls;

/* These return NULL on failure, and tls_error says why. */
struct tls_context *tls_server_context(const char *certificate_file, const char *key_file);
/* With `verify`, the server must be signed by the authority in the file, or else by one of the
 * system's. Without, the caller must check its fingerprint. */
struct tls_context *tls_client_context(bool verify, const char *authority_file);
/* `host` is the server that a client expects, and NULL in the server. */
struct tls *tls_new(struct tls_context *context, const char *host);
void tls_free(struct tls *tls);

const char *tls_error(const struct tls *tls);

bool tls_is_established(struct tls *tls);
bool tls_peer_fingerprint(struct tls *tls, unsigned char fingerprint[TLS_FINGERPRINT_BYTES]);

/* Reading also moves the handshake on. Returns 0 if more must be fed first, and -1 on failure. */
ssize_t tls_read(struct tls *tls, void *plain, size_t size);
/* Once it has returned 0: put up to TLS_INPUT_BYTES in the room, and then say how many. */
char *tls_input_room(struct tls *tls);
void tls_feed(struct tls *tls, size_t size);
bool tls_has_input(struct tls *tls);

bool tls_write(struct tls *tls, const void *plain, size_t size);
/* All that is to be sent. It lasts until the next call. */
const struct buffer *tls_take(struct tls *tls);

#endif
