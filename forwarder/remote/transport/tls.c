#include "forwarder/remote/transport/tls.h"

#include "common/util.h"

#include <dlfcn.h>

/* OpenSSL's interface, the same in 1.1.1 and 3. Declared here so that the build needs no headers.
 */
enum {
    OPENSSL_INIT_NO_ATEXIT = 0x80000,
    SSL_CTRL_SET_TLSEXT_HOSTNAME = 55,
    SSL_CTRL_SET_MIN_PROTO_VERSION = 123,
    BIO_CTRL_PENDING = 10,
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
    X(void *, BIO_s_mem, void)                                                                     \
    X(void *, BIO_new, void *)                                                                     \
    X(int, BIO_read, void *, void *, int)                                                          \
    X(int, BIO_write, void *, const void *, int)                                                   \
    X(long, BIO_ctrl, void *, int, long, void *)                                                   \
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
    void *input;
    void *output;
    size_t records_under_key;
    bool verifies;
    /* Only the reading thread uses it. */
    bool wants_input;
};

struct tls_context {
    void *settings;
    bool verifies;
};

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
    context =
        (struct tls_context){load() ? openssl.SSL_CTX_new(openssl.TLS_method()) : NULL, false};
    if (!context.settings) {
        return NULL;
    }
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
    tls->session = openssl.SSL_new(context->settings);
    if (tls->session) {
        tls->input = openssl.BIO_new(openssl.BIO_s_mem());
        tls->output = openssl.BIO_new(openssl.BIO_s_mem());
        openssl.SSL_set_bio(tls->session, tls->input, tls->output);
        (host ? openssl.SSL_set_connect_state : openssl.SSL_set_accept_state)(tls->session);
    }
    if (!tls->input || !tls->output || (host && !expect_host(tls->session, host))) {
        tls_free(tls);
        return NULL;
    }
    return tls;
}

void tls_free(struct tls *tls)
{
    if (tls) {
        openssl.SSL_free(tls->session);
        free(tls);
    }
}

bool tls_is_established(struct tls *tls)
{
    SCOPED_LOCK(&tls->lock);
    return openssl.SSL_is_init_finished(tls->session) == 1;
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
    if (result > 0) {
        return result;
    }
    tls->wants_input = openssl.SSL_get_error(tls->session, result) == SSL_ERROR_WANT_READ;
    return tls->wants_input ? 0 : -1;
}

bool tls_feed(struct tls *tls, const void *encrypted, size_t size)
{
    SCOPED_LOCK(&tls->lock);
    tls->wants_input = false;
    return openssl.BIO_write(tls->input, encrypted, (int)size) == (int)size;
}

bool tls_has_input(struct tls *tls)
{
    SCOPED_LOCK(&tls->lock);
    return openssl.SSL_has_pending(tls->session) ||
           openssl.BIO_ctrl(tls->input, BIO_CTRL_PENDING, 0, NULL) > 0;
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

size_t tls_take(struct tls *tls, void *encrypted, size_t size)
{
    SCOPED_LOCK(&tls->lock);
    int taken = openssl.BIO_read(tls->output, encrypted, (int)size);
    return taken > 0 ? (size_t)taken : 0;
}
