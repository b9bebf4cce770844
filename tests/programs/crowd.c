/* crowd N: that many processes connect at the same moment. Each prints the result of a round trip
 * through GPU memory, and stays until standard input ends. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static int round_trip(int sent)
{
    CUcontext context;
    CUdeviceptr address;
    int received = ~sent;
    CUresult result = cuInit(0) ?: cuDevicePrimaryCtxRetain(&context, 0);
    result = result ?: cuCtxSetCurrent(context) ?: cuMemAlloc(&address, sizeof(sent));
    result = result ?: cuMemcpyHtoD(address, &sent, sizeof(sent));
    result = result ?: cuMemcpyDtoH(&received, address, sizeof(received));
    return result ? (int)result : -(received != sent);
}

int main(int argc, char **argv)
{
    int gate[2];
    if (argc != 2 || pipe(gate) != 0) {
        return 2;
    }
    for (int number = atoi(argv[1]); number > 0; number--) {
        if (fork() == 0) {
            close(gate[1]);
            if (read(gate[0], &(char){0}, 1) == 0) {
                dprintf(STDOUT_FILENO, "%d\n", round_trip(number));
            }
            return getchar() != EOF;
        }
    }
    close(gate[1]);
    while (wait(NULL) > 0) {
    }
    return 0;
}
