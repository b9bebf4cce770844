#include "forwarder/trace/profile/call_sites.h"

#include "common/after_fork.h"
#include "common/util.h"
#include "forwarder/trace/profile/native_frames.h"
#include "forwarder/trace/profile/nodes.h"
#include "forwarder/trace/profile/nvtx/open_ranges.h"
#include "forwarder/trace/profile/python_frames.h"

#include <dlfcn.h>
#include <stdio.h>
#include <sys/syscall.h>

struct python_thread {
    pthread_t id;
    uintptr_t state;
    const struct thread_ranges *ranges; /* may be NULL */
    bool has_started_work;
};

static struct {
    pthread_mutex_t lock;
    /* The Python threads that last gave the GPU work. There are two, since a helper is not known as
     * one while it runs Python code, and may have put itself first. */
    struct python_thread recent[2];
    /* The frames that a helper last inherited, and their node. They seldom change between calls. */
    struct python_stack inherited;
    uint32_t inherited_node;
    struct python_trail trail;
} sites = {.lock = PTHREAD_MUTEX_INITIALIZER};

static atomic_bool is_initialised;
static __typeof__(cupatch_nvtx_thread) *_Atomic ranges_of_thread;
/* Whether this thread has made a call with no Python frame. */
static THREAD_LOCAL bool is_helper;

static void reset_in_child(void)
{
    memset(&sites, 0, offsetof(__typeof__(sites), trail.places));
}
AFTER_FORK_IN_CHILD(reset_in_child);

/* Several threads may do this at once. If one waited for another, it might be holding the loader's
 * lock, which the other needs. */
static __attribute__((cold)) void initialise(void)
{
    python_frames_init();
    const char *path = setting("NVTX_INJECTION64_PATH");
    void *library =
        path && same_text(base_name(path), NVTX_LIBRARY_NAME) ? dlopen(path, RTLD_NOW) : NULL;
    ranges_of_thread = library ? dlsym(library, "cupatch_nvtx_thread") : NULL;
    is_initialised = true;
}

/* NOLINTNEXTLINE(misc-no-recursion): at most MAX_OPEN_RANGES deep */
static uint32_t range_node(const struct route *route, uint32_t root, const struct open_range *range)
{
    if (!range) {
        return root;
    }
    uint64_t key = node_key(ENTRY_RANGE, root, (uintptr_t)range);
    uint32_t known = node_find(key);
    if (known) {
        return known;
    }
    struct range_entry entry = {.parent = range_node(route, root, range->parent)};
    char *qualified = NULL;
    if (range->domain && asprintf(&qualified, "%s:%s", range->domain, range->name) < 0) {
        qualified = NULL;
    }
    struct node_content content = {
        ENTRY_RANGE, &entry, sizeof(entry), {qualified ? qualified : range->name}};
    uint32_t number = node_add(route, key, content);
    free(qualified);
    return number;
}

static uint32_t ranges_node(const struct route *route, uint32_t root,
                            const struct thread_ranges *ranges)
{
    const struct open_range *innermost = ranges ? ranges->innermost : NULL;
    return innermost ? range_node(route, root, innermost) : root;
}

/* Before any work, a thread that allocates or waits is the best guess. */
static void note_python_thread(struct python_thread thread)
{
    if (thread.has_started_work || !sites.recent[0].has_started_work) {
        sites.recent[1] = sites.recent[0].id == thread.id ? sites.recent[1] : sites.recent[0];
        sites.recent[0] = thread;
    }
}

/* Zero if the thread has ended, or does not stand still for long enough to be read. */
static uint32_t inherited_node(const struct route *route, uintptr_t thread)
{
    struct python_stack stack;
    python_frames_walk_other(thread, &sites.trail, &stack);
    if (python_stacks_equal(&stack, &sites.inherited)) {
        return sites.inherited_node;
    }
    uint32_t node = python_frames_node(route, 0, &stack);
    python_frames_walk_other(thread, &sites.trail, &sites.inherited);
    if (!python_stacks_equal(&stack, &sites.inherited)) {
        sites.inherited.count = 0;
        node = 0;
    }
    sites.inherited_node = node;
    return node;
}

static __attribute__((noinline)) struct trace_context inherit(const struct route *route)
{
    SCOPED_LOCK(&sites.lock);
    for (size_t i = 0; i < ARRAY_LENGTH(sites.recent); i++) {
        const struct python_thread *thread = &sites.recent[i];
        uint32_t node = thread->id == pthread_self() ? 0 : inherited_node(route, thread->state);
        if (node) {
            return (struct trace_context){node, ranges_node(route, 0, thread->ranges),
                                          CONTEXT_IS_INHERITED, 0};
        }
    }
    return (struct trace_context){0};
}

struct trace_context call_site_of_thread(const struct route *route, bool starts_work,
                                         bool wants_native_frames)
{
    if (!is_initialised) {
        initialise();
    }
    struct python_thread own = {pthread_self(), python_frames_thread(),
                                ranges_of_thread ? ranges_of_thread() : NULL, starts_work};
    struct python_stack python;
    python_frames_walk_own(own.state, &python);
    /* The first thread is no helper, though it has no frames once the script is over. */
    is_helper = is_helper || (python.count == 0 && python_frames_interpreter() &&
                              getpid() != syscall(SYS_gettid));
    struct trace_context context = is_helper ? inherit(route) : (struct trace_context){0};

    struct native_stack native;
    native.count = 0;
    if (wants_native_frames || (python.count == 0 && !context.stack)) {
        native_frames_walk(python.count > 0 ? python_frames_interpreter() : 0, &native);
    }
    SCOPED_LOCK(&sites.lock);
    if (!is_helper && python.count > 0) {
        note_python_thread(own);
    }
    context.stack = python_frames_node(route, context.stack, &python);
    if (native.count > 0) {
        context.stack = native_frames_node(route, context.stack, &native);
    }
    context.range = ranges_node(route, context.range, own.ranges);
    return context;
}
