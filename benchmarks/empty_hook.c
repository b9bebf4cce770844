#include <cupatch.h>

CUPATCH_HOOK(FUNCTION)
{
    return cupatch_next(call);
}
