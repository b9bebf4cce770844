/* cupatch-server: accepts connections, checks who they are, and forks a worker for each.
 *
 * `cupatch serve` prepares the socket and the credentials, and then becomes this program:
 *
 *     cupatch-server LISTENING_FD DRIVER SOCKET_PATH CERTIFICATE KEY
 *
 * The last three may be empty, and the token is in CUPATCH_TOKEN. This process never loads the
 * driver, and has one thread, so that it can fork.
 */
#include "clock.h"
#include "connections.h"
#include "descriptors.h"
#include "util.h"
#include "worker.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum { MAX_STRANGERS = 256, MAX_STRANGER_BYTES = 1 << 16, MAX_WORKERS = 256, PEER_NAME_BYTES = 64 };
enum { POLL_LISTENER, POLL_SIGNALS, POLL_STRANGERS };

/* A peer that has not yet shown its token. */
struct stranger {
    int64_t deadline;
    char name[PEER_NAME_BYTES];
    size_t hello_size;
    struct hello hello;
    size_t ticket_size;
    struct ticket ticket;
    bool present;
    struct stream stream;
};

static struct {
    int listener;
    int signals;
    const char *driver;
    const char *socket_path; /* NULL on a network */
    struct tls_context *tls;
    char token[MAX_TOKEN_BYTES];
    size_t workers;
} server;

static struct stranger strangers[MAX_STRANGERS];

/* The first `server.workers` of these are running. */
static struct worker {
    pid_t pid;
    int door;
    char ticket[TICKET_BYTES];
} workers[MAX_WORKERS];

static void dismiss(struct stranger *stranger)
{
    stream_deinit(&stranger->stream);
    stranger->present = false;
}

static bool is_own_user(int fd)
{
    struct ucred peer;
    socklen_t size = sizeof(peer);
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

/* NULL if there is no reason, or none yet. */
static const char *reason_to_refuse(const struct stranger *stranger)
{
    static const char OTHER_RELEASE[] = "the client and the server are different releases of "
                                        "cupatch. Install the same one on both.";
    const struct hello *hello = &stranger->hello;
    if (stranger->hello_size >= sizeof(hello->magic) &&
        memcmp(hello->magic, PROTOCOL_MAGIC, sizeof(hello->magic)) != 0) {
        return "this is a cupatch server, and that was not its client. Check the URL's scheme.";
    }
    if (stranger->hello_size >= offsetof(struct hello, api_digest) &&
        hello->version != PROTOCOL_VERSION) {
        return OTHER_RELEASE;
    }
    if (stranger->hello_size < sizeof(*hello)) {
        return NULL;
    }
    if (server.socket_path && !is_own_user(stranger->stream.fd)) {
        return "the socket is for its owner alone. Start a server of your own.";
    }
    if (!server.socket_path && !is_same_secret(hello->token, server.token, MAX_TOKEN_BYTES)) {
        return "the server does not accept this token. Set CUPATCH_TOKEN to the server's.";
    }
    if (hello->api_digest != API_DIGEST || hello->zone_start % ZONE_BYTES != 0 ||
        hello->zone_start < FIRST_ZONE_START || hello->zone_start > LAST_ZONE_START) {
        return OTHER_RELEASE;
    }
    return server.workers < MAX_WORKERS
               ? NULL
               : "the server has its limit of 256 clients. Try again later.";
}

static _Noreturn void become_worker(struct stranger *client, const struct worker *worker, int door,
                                    pid_t server_pid)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != server_pid) {
        _exit(EXIT_FAILURE);
    }
    close(server.listener);
    close(server.signals);
    for (struct stranger *other = strangers; other < strangers + MAX_STRANGERS; other++) {
        if (other->present && other != client) {
            close(other->stream.fd);
        }
    }
    for (const struct worker *other = workers; other <= worker; other++) {
        close_on_leaving(&other->door);
    }
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    struct admission admission = {client->hello, server.driver, server.socket_path != NULL,
                                  server.tls,    door,          ""};
    memcpy(admission.ticket, worker->ticket, sizeof(admission.ticket));
    worker_run(&client->stream, &admission);
}

static const char *start_worker(struct stranger *client)
{
    struct worker *worker = &workers[server.workers];
    int doors[] = {-1, -1};
    /* Without these, the client has one connection. */
    if (!server.socket_path && getentropy(worker->ticket, sizeof(worker->ticket)) == 0) {
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, doors);
    }
    worker->door = doors[0];
    pid_t server_pid = getpid();
    worker->pid = fork();
    if (worker->pid == 0) {
        become_worker(client, worker, doors[1], server_pid);
    }
    close_on_leaving(&doors[1]);
    if (worker->pid < 0) {
        close_on_leaving(&worker->door);
        return "the server cannot start a process. Try again later.";
    }
    server.workers++;
    warn("worker %d serves %s.", worker->pid, client->name);
    return NULL;
}

static void forget_worker(pid_t pid)
{
    for (struct worker *worker = workers; worker < workers + server.workers; worker++) {
        if (worker->pid == pid) {
            close_on_leaving(&worker->door);
            *worker = workers[--server.workers];
            return;
        }
    }
}

static bool shows_ticket(const struct stranger *stranger)
{
    char first = 0;
    return stranger->ticket_size > 0 ||
           (stranger->stream.bytes_from_socket == 0 &&
            recv(stranger->stream.fd, &first, 1, MSG_PEEK | MSG_DONTWAIT) == 1 &&
            first == TICKET_MARK);
}

/* Reads no more than the ticket: the rest is for the worker. */
static void hear_ticket(struct stranger *stranger)
{
    ssize_t size = recv(stranger->stream.fd, (char *)&stranger->ticket + stranger->ticket_size,
                        sizeof(stranger->ticket) - stranger->ticket_size, MSG_DONTWAIT);
    stranger->ticket_size += size > 0 ? (size_t)size : 0;
    bool is_whole = stranger->ticket_size == sizeof(stranger->ticket);
    for (struct worker *worker = workers; is_whole && worker < workers + server.workers; worker++) {
        if (worker->door >= 0 &&
            is_same_secret(worker->ticket, stranger->ticket.bytes, sizeof(worker->ticket))) {
            descriptors_send(worker->door, &stranger->stream.fd, 1);
        }
    }
    if (is_whole || size <= 0) {
        dismiss(stranger);
    }
}

static void hear(struct stranger *stranger)
{
    if (shows_ticket(stranger)) {
        hear_ticket(stranger);
        return;
    }
    ssize_t size;
    do {
        size = stream_read_some(&stranger->stream, (char *)&stranger->hello + stranger->hello_size,
                                sizeof(stranger->hello) - stranger->hello_size);
        stranger->hello_size += size > 0 ? (size_t)size : 0;
    } while (size > 0 && stranger->hello_size < sizeof(stranger->hello));

    const char *refusal = reason_to_refuse(stranger);
    bool is_done = refusal || stranger->hello_size == sizeof(stranger->hello);
    if (is_done && !refusal) {
        refusal = start_worker(stranger);
    }
    if (refusal) {
        warn("refused %s: %s", stranger->name, refusal);
        worker_send_verdict(&stranger->stream, refusal);
    }
    if (is_done || size < 0 || stranger->stream.bytes_from_socket > MAX_STRANGER_BYTES) {
        dismiss(stranger);
    }
}

/* When all places are taken, the peer that has been silent longest loses its own. */
static struct stranger *free_place(void)
{
    struct stranger *oldest = strangers;
    for (struct stranger *place = strangers; place < strangers + MAX_STRANGERS; place++) {
        if (!place->present) {
            return place;
        }
        oldest = place->deadline < oldest->deadline ? place : oldest;
    }
    dismiss(oldest);
    return oldest;
}

static void accept_stranger(void)
{
    struct sockaddr_storage address;
    socklen_t size = sizeof(address);
    int fd = accept4(server.listener, (struct sockaddr *)&address, &size, SOCK_CLOEXEC);
    if (fd < 0) {
        /* Out of descriptors, the listener would stay ready and this loop would spin. */
        sleep_ns(errno == EAGAIN ? 0 : 10 * MILLISECOND);
        return;
    }
    struct stranger *stranger = free_place();
    memset(stranger, 0, offsetof(struct stranger, stream));
    stranger->present = true;
    stranger->deadline = now_ns() + (HANDSHAKE_TIMEOUT_MS * MILLISECOND);
    if (server.socket_path || getnameinfo((struct sockaddr *)&address, size, stranger->name,
                                          sizeof(stranger->name), NULL, 0, NI_NUMERICHOST) != 0) {
        snprintf(stranger->name, sizeof(stranger->name), "a local client");
    }
    stream_init(&stranger->stream, fd, server.tls ? tls_new(server.tls, NULL) : NULL, 0);
    if (server.tls && !stranger->stream.tls) {
        dismiss(stranger);
    }
}

/* False if the server is to stop. */
static bool take_signal(void)
{
    struct signalfd_siginfo info;
    if (read(server.signals, &info, sizeof(info)) == sizeof(info) && info.ssi_signo != SIGCHLD) {
        return false;
    }
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0; forget_worker(pid)) {
        if (WIFSIGNALED(status)) {
            warn("worker %d died: %s.", pid, strsignal(WTERMSIG(status)));
        } else {
            warn("worker %d is done.", pid);
        }
    }
    return true;
}

static void serve(void)
{
    struct pollfd polled[POLL_STRANGERS + MAX_STRANGERS] = {{server.listener, POLLIN, 0},
                                                            {server.signals, POLLIN, 0}};
    for (;;) {
        bool any = false;
        for (size_t i = 0; i < MAX_STRANGERS; i++) {
            if (strangers[i].present && now_ns() > strangers[i].deadline) {
                dismiss(&strangers[i]);
            }
            polled[POLL_STRANGERS + i] =
                (struct pollfd){strangers[i].present ? strangers[i].stream.fd : -1, POLLIN, 0};
            any |= strangers[i].present;
        }
        if (poll(polled, ARRAY_LENGTH(polled), any ? 100 : -1) <= 0) {
            continue;
        }
        if (polled[POLL_SIGNALS].revents && !take_signal()) {
            return;
        }
        for (size_t i = 0; i < MAX_STRANGERS; i++) {
            if (polled[POLL_STRANGERS + i].revents) {
                hear(&strangers[i]);
            }
        }
        if (polled[POLL_LISTENER].revents) {
            accept_stranger();
        }
    }
}

static bool take_settings(char **argv)
{
    server.listener = (int)strtol(argv[1], NULL, 10);
    server.driver = argv[2];
    server.socket_path = *argv[3] ? argv[3] : NULL;
    char *token = getenv("CUPATCH_TOKEN");
    if (!server.socket_path && (!token || !*token || strlen(token) >= sizeof(server.token))) {
        warn("CUPATCH_TOKEN is missing or too long. Start the server with `cupatch serve`.");
        return false;
    }
    if (token) {
        snprintf(server.token, sizeof(server.token), "%s", token);
        explicit_bzero(token, strlen(token));
    }
    server.tls = *argv[4] ? tls_server_context(argv[4], argv[5]) : NULL;
    if (*argv[4] && !server.tls) {
        warn("%s cannot be used for TLS: %s.", argv[4], tls_error(NULL));
        return false;
    }
    return fcntl(server.listener, F_SETFL, O_NONBLOCK) == 0;
}

int main(int argc, char **argv)
{
    if (argc != 6) {
        warn("this program is started by `cupatch serve`.");
        return 2;
    }
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    signal(SIGCHLD, SIG_DFL);
    signal(SIGPIPE, SIG_IGN);
    server.signals = signalfd(-1, &signals, SFD_CLOEXEC);

    bool ready = take_settings(argv) && server.signals >= 0;
    if (ready) {
        serve();
    }
    if (server.socket_path) {
        unlink(server.socket_path);
    }
    return ready ? EXIT_SUCCESS : EXIT_FAILURE;
}
