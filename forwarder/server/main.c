/* cupatch-server: accepts connections, checks who they are, and forks a worker for each.
 *
 * `cupatch serve` prepares the socket and the credentials, and then becomes this program. This
 * process never loads the driver, and has one thread, so that it can fork.
 */
#include "clock.h"
#include "roster.h"
#include "status.h"
#include "strangers.h"
#include "util.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

/* A worker that is stuck in the kernel cannot be waited for. */
#define TIME_FOR_CHILDREN_TO_END (5 * SECOND)
enum { REVIEW_INTERVAL_MS = 500 };
enum { POLL_LISTENER, POLL_SIGNALS, POLL_STRANGERS };
enum { POLL_WORKERS = POLL_STRANGERS + MAX_STRANGERS };

static bool is_stopping;

static void reap_children(void)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (pid != settings.monitor) {
            roster_note_exit(pid, status);
            continue;
        }
        settings.monitor = 0;
        if (!is_stopping) {
            warn("the process that served metrics and health checks has died. Restart the server.");
        }
    }
}

static void take_signal(int signals)
{
    struct signalfd_siginfo info;
    if (read(signals, &info, sizeof(info)) != sizeof(info) || info.ssi_signo == SIGCHLD) {
        reap_children();
    } else if (info.ssi_signo == SIGTERM && !server_status.drain_deadline) {
        server_status.drain_deadline = now_ns() + (settings.drain_seconds * SECOND);
        warn("draining: no new client is taken, and the %zu present have %" PRId64 " s to finish.",
             roster.count, settings.drain_seconds);
    } else {
        is_stopping = true;
    }
}

static bool has_drained(void)
{
    return server_status.drain_deadline &&
           (roster.count == 0 || now_ns() >= server_status.drain_deadline);
}

/* While draining it still listens, for status requests and for its clients' further connections. */
static void serve(int signals)
{
    struct pollfd requests[POLL_WORKERS + MAX_WORKERS] = {{settings.listener, POLLIN, 0},
                                                          {signals, POLLIN, 0}};
    while (!is_stopping && !has_drained()) {
        int timeout_ms = strangers_prepare_poll(requests + POLL_STRANGERS);
        if (timeout_ms == WAIT_FOREVER && roster.count > 0) {
            timeout_ms = REVIEW_INTERVAL_MS;
        }
        roster_prepare_poll(requests + POLL_WORKERS);
        if (poll(requests, POLL_WORKERS + roster.count, timeout_ms) < 0) {
            continue;
        }
        roster_review(requests + POLL_WORKERS);
        if (requests[POLL_SIGNALS].revents) {
            take_signal(signals);
        }
        strangers_attend(requests + POLL_STRANGERS, signals);
        if (requests[POLL_LISTENER].revents) {
            strangers_accept();
        }
    }
}

/* So that the GPU's memory and the ports are free once the server has ended. */
static void end_children(void)
{
    is_stopping = true;
    roster_kill_all();
    if (settings.monitor) {
        kill(settings.monitor, SIGKILL);
    }
    int64_t deadline = now_ns() + TIME_FOR_CHILDREN_TO_END;
    while ((roster.count > 0 || settings.monitor) && now_ns() < deadline) {
        sleep_ns(MILLISECOND);
        reap_children();
    }
}

int main(int argc, char **argv)
{
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGCHLD);
    sigaddset(&wanted, SIGINT);
    sigaddset(&wanted, SIGTERM);
    sigprocmask(SIG_BLOCK, &wanted, NULL);
    signal(SIGCHLD, SIG_DFL);
    signal(SIGPIPE, SIG_IGN);
    int signals = signalfd(-1, &wanted, SFD_CLOEXEC);

    bool ready = settings_take(argc, argv) && signals >= 0;
    if (ready) {
        server_status.started = now_ns();
        serve(signals);
        close(settings.listener);
    }
    if (settings.socket_path) {
        unlink(settings.socket_path);
    }
    end_children();
    return ready ? EXIT_SUCCESS : EXIT_FAILURE;
}
