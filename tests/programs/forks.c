/* The parent makes 10 calls before it forks, unless argv[2] is given, and 1 after. Child n makes
 * 100 + n, and leaves as argv[1] says. Prints the children's pids. */
#include "driver_api.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CHILDREN = 6 };

static void leave(const char *how)
{
    if (strcmp(how, "_exit") == 0) {
        _exit(0);
    } else if (strcmp(how, "quick_exit") == 0) {
        quick_exit(0);
    } else if (strcmp(how, "exec") == 0) {
        execl("/no/such/program", "missing", NULL);
        execl("/bin/sh", "sh", "-c", "exit $2", "sh", "1", "0", NULL);
    } else if (strcmp(how, "kill") == 0) {
        raise(SIGKILL);
    }
    exit(0);
}

int main(int argc, char **argv)
{
    call_times(cuDriverGetVersion, argc > 2 ? 0 : 10);
    pid_t children[CHILDREN];
    for (int n = 0; n < CHILDREN; n++) {
        if ((children[n] = fork()) == 0) {
            call_times(cuDriverGetVersion, 100 + n);
            leave(argv[1]);
        }
    }
    /* Neither of these makes a call, so neither may write or disturb a file. */
    if (fork() == 0) {
        exit(0);
    }
    if (vfork() == 0) {
        _exit(0);
    }
    while (wait(NULL) > 0) {
    }
    call_times(cuDriverGetVersion, 1);
    for (int n = 0; n < CHILDREN; n++) {
        printf("%d\n", children[n]);
    }
}
