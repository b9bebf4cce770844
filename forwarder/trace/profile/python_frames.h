/* Reads CPython's stacks from its own structures. Its functions for that need the GIL, which a
 * thread in a driver call has usually given up, and which it could deadlock by taking.
 *
 * A thread's own frames stand still while it is in the driver, and keep their code objects alive,
 * so those are read directly. Another thread's may go at any moment, and are read through the
 * kernel.
 */
#ifndef CUPATCH_PYTHON_FRAMES_H
#define CUPATCH_PYTHON_FRAMES_H

#include "common/route.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

enum { MAX_PYTHON_FRAMES = 256, MAX_TRAIL_STEPS = 64 };

struct python_stack {
    bool is_own;
    size_t count;
    /* The innermost is first. */
    struct python_frame {
        uintptr_t code;
        uintptr_t instruction;
    } frames[MAX_PYTHON_FRAMES];
};

/* Where the last walk of another thread's frames has read. It starts as zeros. */
struct python_trail {
    size_t count;
    size_t fetched;
    struct iovec places[MAX_TRAIL_STEPS];
    /* Where in `bytes` each of the fetched ones is. */
    const char *copies[MAX_TRAIL_STEPS];
    char bytes[MAX_TRAIL_STEPS * 512];
};

/* Looks for the interpreter, and warns if it is one that cannot be read. Call it with no lock. */
void python_frames_init(void);
/* An address in the interpreter's library or program; or zero, if there is none. */
uintptr_t python_frames_interpreter(void);

/* The calling thread's PyThreadState, or zero. */
uintptr_t python_frames_thread(void);
/* Of all of the calling thread's frames, given that; or zero, if it has none. To look each frame up
 * in turn would take longer than a launch. */
uint64_t python_frames_hash(uintptr_t thread);
/* The trail is NULL for the calling thread's own frames. */
void python_frames_walk(uintptr_t thread, struct python_trail *trail, struct python_stack *stack);
bool python_stacks_equal(const struct python_stack *a, const struct python_stack *b);

/* The node (nodes.h) of the stack's innermost frame, with its outermost below `parent`. */
uint32_t python_frames_node(const struct route *route, uint32_t parent,
                            const struct python_stack *stack);

#endif
