#include "forwarder/remote/transport/tls.h"

#include "common/buffer.h"
#include "common/util.h"

#include <dlfcn.h>
#include <stdatomic.h>

/* OpenSSL's interface, the same in 1.1.1 and 3. Declared here so that the build needs no headers.
 */
enum {
    OPENSSL_INIT_NO_ATEXIT = 0x80000,
    SSL_CTRL_SET_TLSEXT_HOSTNAME = 55,
    SSL_CTRL_SET_MIN_PROTO_VERSION = 123,
    BIO_TYPE_SOURCE_SINK = 0x400,
    BIO_CTRL_FLUSH = 11,
    BIO_FLAGS_READ = 1,
    BIO_FLAGS_SHOULD_RETRY = 8,
    TLS1_3_VERSION = 0x304,
    SSL_ERROR_WANT_READ = 2,
    SSL_VERIFY_PEER = 1,
    SSL_FILETYPE_PEM = 1,
    SSL_KEY_UPDATE_NOT_REQUESTED = 0,
    MAX_PIECE_BYTES = 1 << 30,
    MAX_RECORD_BYTES = 1 << 14,
};

/* One AES-GCM key is safe for 2^24.5 records (RFC 8446, section 5.5), and OpenSSL does not count
 * them. A new key costs next to nothing, so it comes often enough for ordinary runs to use it. */
enum { RECORDS_PER_KEY = 1 << 14 };

#define OPENSSL_FUNCTIONS(X)                                                                       \
    X(int, OPENSSL_init_ssl, uint64_t, const void *)                                               \
    X(void *, TLS_method, void)                                                                    \
    X(void *, SSL_CTX_new, void *)                                                                 \
    X(long, SSL_CTX_ctrl, void *, int, long, void *)                                               \
    X(int, SSL_CTX_set_num_tickets, void *, size_t)                                                \
    X(int, SSL_CTX_use_certificate_chain_file, void *, const char *)                               \
    X(int, SSL_CTX_use_PrivateKey_file, void *, const char *, int)                                 \
    X(int, SSL_CTX_load_verify_locations, void *, const char *, const char *)                      \
    X(int, SSL_CTX_set_default_verify_paths, void *)                                               \
    X(void, SSL_CTX_set_verify, void *, int, void *)                                               \
    X(void *, SSL_new, void *)                                                                     \
    X(void, SSL_free, void *)                                                                      \
    X(long, SSL_ctrl, void *, int, long, const void *)                                             \
    X(void, SSL_set_bio, void *, void *, void *)                                                   \
    X(void, SSL_set_connect_state, void *)                                                         \
    X(void, SSL_set_accept_state, void *)                                                          \
    X(void *, SSL_get0_param, void *)                                                              \
    X(int, X509_VERIFY_PARAM_set1_ip_asc, void *, const char *)                                    \
    X(int, SSL_set1_host, void *, const char *)                                                    \
    X(int, SSL_is_init_finished, void *)                                                           \
    X(int, SSL_read, void *, void *, int)                                                          \
    X(int, SSL_write, void *, const void *, int)                                                   \
    X(int, SSL_key_update, void *, int)                                                            \
    X(int, SSL_has_pending, void *)                                                                \
    X(int, SSL_get_error, void *, int)                                                             \
    X(long, SSL_get_verify_result, void *)                                                         \
    X(void *, SSL_get_peer_cert_chain, void *)                                                     \
    X(void *, OPENSSL_sk_value, void *, int)                                                       \
    X(int, X509_digest, void *, void *, unsigned char *, unsigned int *)                           \
    X(const char *, X509_verify_cert_error_string, long)                                           \
    X(void *, EVP_sha256, void)                                                                    \
    X(void *, BIO_meth_new, int, const char *)                                                     \
    X(int, BIO_meth_set_read, void *, int (*)(void *, char *, int))                                \
    X(int, BIO_meth_set_write, void *, int (*)(void *, const char *, int))                         \
    X(int, BIO_meth_set_ctrl, void *, long (*)(void *, int, long, void *))                         \
    X(void *, BIO_new, void *)                                                                     \
    X(void, BIO_set_data, void *, void *)                                                          \
    X(void *, BIO_get_data, void *)                                                                \
    X(void, BIO_set_init, void *, int)                                                             \
    X(void, BIO_set_flags, void *, int)                                                            \
    X(void, BIO_clear_flags, void *, int)                                                          \
    X(void, ERR_clear_error, void)                                                                 \
    X(unsigned long, ERR_peek_error, void)                                                         \
    X(const char *, ERR_reason_error_string, unsigned long)

#define MEMBER(result, name, ...) result (*(name))(__VA_ARGS__);
static struct {
    OPENSSL_FUNCTIONS(MEMBER)
} openssl;
static bool loaded;

struct tls {
    pthread_mutex_t lock;
    void *session;
    size_t records_under_key;
    bool verifies;
    atomic_bool is_established;
    /* One is filled while the other is sent. */
    struct buffer outputs[2];
    struct buffer *output;
    /* Only the reading thread uses the rest. */
    bool wants_input;
    size_t input_start;
    size_t input_end;
    char input[TLS_INPUT_BYTES];
};

struct tls_context {
    void *settings;
    void *bio_method;
    bool verifies;
};

/* OpenSSL reads and writes a session's buffers through these three. Its own memory BIO would cost
 * another copy each way. */
static int give_input(void *bio, char *room, int size)
{
    struct tls *tls = openssl.BIO_get_data(bio);
    size_t given = smaller((size_t)size, tls->input_end - tls->input_start);
    memcpy(room, tls->input + tls->input_start, given);
    tls->input_start += given;
    (given > 0 ? openssl.BIO_clear_flags
               : openssl.BIO_set_flags)(bio, BIO_FLAGS_READ | BIO_FLAGS_SHOULD_RETRY);
    return given > 0 ? (int)given : -1;
}

static int keep_output(void *bio, const char *encrypted, int size)
{
    struct tls *tls = openssl.BIO_get_data(bio);
    return buffer_append(tls->output, encrypted, (size_t)size) ? size : -1;
}

static long control_bio(void *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static bool load(void)
{
    if (loaded) {
        return true;
    }
    void *library = dlopen("libssl.so.3", RTLD_NOW);
    library = library ? library : dlopen("libssl.so.1.1", RTLD_NOW);
    bool complete = library != NULL;
#define LOAD(result, name, ...)                                                                    \
    *(void **)&openssl.name = complete ? dlsym(library, #name) : NULL;                             \
    complete = openssl.name != NULL;
    OPENSSL_FUNCTIONS(LOAD)
    /* Driver calls go on while the process exits. */
    loaded = complete && openssl.OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, NULL) == 1;
    return loaded;
}

const char *tls_error(const struct tls *tls)
{
    if (!loaded) {
        return "OpenSSL (libssl.so.3 or libssl.so.1.1) is not installed";
    }
    long verified = tls && tls->verifies ? openssl.SSL_get_verify_result(tls->session) : 0;
    const char *reason = verified != 0 ? openssl.X509_verify_cert_error_string(verified)
                                       : openssl.ERR_reason_error_string(openssl.ERR_peek_error());
    return reason ? reason : "OpenSSL gives no reason";
}

/* A process makes one context, and keeps it. */
static struct tls_context *new_context(void)
{
    static struct tls_context context;
    if (!load()) {
        return NULL;
    }
    context = (struct tls_context){openssl.SSL_CTX_new(openssl.TLS_method()),
                                   openssl.BIO_meth_new(BIO_TYPE_SOURCE_SINK, "cupatch"), false};
    if (!context.settings || !context.bio_method) {
        return NULL;
    }
    openssl.BIO_meth_set_read(context.bio_method, give_input);
    openssl.BIO_meth_set_write(context.bio_method, keep_output);
    openssl.BIO_meth_set_ctrl(context.bio_method, control_bio);
    openssl.SSL_CTX_ctrl(context.settings, SSL_CTRL_SET_MIN_PROTO_VERSION, TLS1_3_VERSION, NULL);
    openssl.SSL_CTX_set_num_tickets(context.settings, 0);
    return &context;
}

struct tls_context *tls_server_context(const char *certificate_file, const char *key_file)
{
    struct tls_context *context = new_context();
    bool ready =
        context &&
        openssl.SSL_CTX_use_certificate_chain_file(context->settings, certificate_file) == 1 &&
        openssl.SSL_CTX_use_PrivateKey_file(context->settings, key_file, SSL_FILETYPE_PEM) == 1;
    return ready ? context : NULL;
}

struct tls_context *tls_client_context(bool verify, const char *authority_file)
{
    struct tls_context *context = new_context();
    if (!context || !verify) {
        return context;
    }
    context->verifies = true;
    openssl.SSL_CTX_set_verify(context->settings, SSL_VERIFY_PEER, NULL);
    int result = authority_file ? openssl.SSL_CTX_load_verify_locations(context->settings,
                                                                        authority_file, NULL)
                                : openssl.SSL_CTX_set_default_verify_paths(context->settings);
    return result == 1 ? context : NULL;
}

static bool expect_host(void *session, const char *host)
{
    if (openssl.X509_VERIFY_PARAM_set1_ip_asc(openssl.SSL_get0_param(session), host) == 1) {
        return true;
    }
    openssl.SSL_ctrl(session, SSL_CTRL_SET_TLSEXT_HOSTNAME, 0, host);
    return openssl.SSL_set1_host(session, host) == 1;
}

struct tls *tls_new(struct tls_context *context, const char *host)
{
    struct tls *tls = calloc(1, sizeof(*tls));
    if (!tls) {
        return NULL;
    }
    pthread_mutex_init(&tls->lock, NULL);
    tls->verifies = context->verifies;
    buffer_init(&tls->outputs[0]);
    buffer_init(&tls->outputs[1]);
    tls->output = &tls->outputs[0];
    tls->session = openssl.SSL_new(context->settings);
    void *bio = tls->session ? openssl.BIO_new(context->bio_method) : NULL;
    if (bio) {
        openssl.BIO_set_data(bio, tls);
        openssl.BIO_set_init(bio, true);
        openssl.SSL_set_bio(tls->session, bio, bio);
        (host ? openssl.SSL_set_connect_state : openssl.SSL_set_accept_state)(tls->session);
    }
    if (!bio || (host && !expect_host(tls->session, host))) {
        tls_free(tls);
        return NULL;
    }
    return tls;
}

void tls_free(struct tls *tls)
{
    if (tls) {
        openssl.SSL_free(tls->session);
        buffer_deinit(&tls->outputs[0]);
        buffer_deinit(&tls->outputs[1]);
        free(tls);
    }
}

bool tls_is_established(struct tls *tls)
{
    return tls->is_established;
}

bool tls_peer_fingerprint(struct tls *tls, unsigned char fingerprint[TLS_FINGERPRINT_BYTES])
{
    void *certificate = openssl.OPENSSL_sk_value(openssl.SSL_get_peer_cert_chain(tls->session), 0);
    return certificate &&
           openssl.X509_digest(certificate, openssl.EVP_sha256(), fingerprint, NULL) == 1;
}

ssize_t tls_read(struct tls *tls, void *plain, size_t size)
{
    /* A thread that awaits a reply comes here again and again, and OpenSSL is slow to say no. */
    if (tls->wants_input) {
        return 0;
    }
    SCOPED_LOCK(&tls->lock);
    if (openssl.ERR_peek_error() != 0) {
        openssl.ERR_clear_error();
    }
    int result = openssl.SSL_read(tls->session, plain, (int)smaller(size, MAX_PIECE_BYTES));
    if (!tls->is_established) {
        tls->is_established = openssl.SSL_is_init_finished(tls->session) == 1;
    }
    if (result > 0) {
        return result;
    }
    /* By default OpenSSL reads on past its own records, so it has then used up the input. */
    tls->wants_input = openssl.SSL_get_error(tls->session, result) == SSL_ERROR_WANT_READ &&
                       tls->input_start == tls->input_end;
    return tls->wants_input ? 0 : -1;
}

char *tls_input_room(struct tls *tls)
{
    return tls->input;
}

void tls_feed(struct tls *tls, size_t size)
{
    tls->wants_input = false;
    tls->input_start = 0;
    tls->input_end = size;
}

bool tls_has_input(struct tls *tls)
{
    SCOPED_LOCK(&tls->lock);
    return openssl.SSL_has_pending(tls->session) || tls->input_start < tls->input_end;
}

bool tls_write(struct tls *tls, const void *plain, size_t size)
{
    SCOPED_LOCK(&tls->lock);
    /* Each side renews the key that it sends with, so a reading thread never has to answer. */
    if (tls->records_under_key >= RECORDS_PER_KEY) {
        if (openssl.SSL_key_update(tls->session, SSL_KEY_UPDATE_NOT_REQUESTED) != 1) {
            return false;
        }
        tls->records_under_key = 0;
    }
    tls->records_under_key += (size + MAX_RECORD_BYTES - 1) / MAX_RECORD_BYTES;
    return openssl.SSL_write(tls->session, plain, (int)size) == (int)size;
}

const struct buffer *tls_take(struct tls *tls)
{
    SCOPED_LOCK(&tls->lock);
    struct buffer *taken = tls->output;
    tls->output = &tls->outputs[taken == &tls->outputs[0]];
    tls->output->size = 0;
    return taken;
}
