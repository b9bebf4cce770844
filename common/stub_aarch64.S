/* The stub of a route (see route.h). patcher/stubs.py writes the same instructions. */
.macro route_stub route
    bti c
    adrp x16, \route
    add x16, x16, :lo12:\route
    ldar x17, [x16]
    br x17
.endm
