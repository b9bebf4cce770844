/* Makes as many ordinary calls as argv[1] says. */
#include "driver_api.h"

int main(int argc, char **argv)
{
    int version = 0;
    for (int i = argc > 1 ? atoi(argv[1]) : 1; i > 0; i--) {
        CHECK(cuDriverGetVersion(&version) == 0);
    }
    printf("%d\n", version);
}
