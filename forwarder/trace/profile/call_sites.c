#include "forwarder/trace/profile/call_sites.h"

#include "common/after_fork.h"
#include "common/cpu_clock.h"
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
    clockid_t cpu_clock;
    uintptr_t state;
    const struct thread_ranges *ranges; /* may be NULL */
    bool has_started_work;
};

static struct {
    pthread_mutex_t lock;
    /* The Python threads that last gave the GPU work. There are two, since a helper is not known as
     * one while it runs Python code, and may have put itself first. */
    struct python_thread recent[2];
    /* Moves on whenever a thread puts itself first. */
    _Atomic uint64_t turn;
    /* The frames that a helper last inherited, and their node. They seldom change between calls. */
    struct python_stack inherited;
    uint32_t inherited_node;
    struct python_trail trail;
} sites = {.lock = PTHREAD_MUTEX_INITIALIZER};

static atomic_bool is_initialised;
static atomic_bool has_exact_cpu_clocks;
static __typeof__(cupatch_nvtx_thread) *_Atomic ranges_of_thread;
/* Whether this thread has made a call with no Python frame. */
static THREAD_LOCAL bool is_helper;
/* As it was when this thread last put itself first, with work; or, for a helper, when it last
 * inherited frames. Until the turn moves on, its calls have nothing to note. */
static THREAD_LOCAL struct noted_thread {
    /* Zero if nothing is noted. */
    uint64_t turn;
    uintptr_t state;
    const struct thread_ranges *ranges;
    /* The thread that a helper works for. Its frames are the same for as long as its CPU time is,
     * and to ask for that takes far less than to read them. */
    struct waiting_thread {
        clockid_t cpu_clock;
        uint32_t stack;
        int64_t cpu_time;
        const struct thread_ranges *ranges;
    } waiting;
} noted;

static void reset_in_child(void)
{
    memset(&sites, 0, offsetof(__typeof__(sites), trail.places));
    noted = (struct noted_thread){0};
}
AFTER_FORK_IN_CHILD(reset_in_child);

/* Several threads may do this at once. If one waited for another, it might be holding the loader's
 * lock, which the other needs. */
static void initialise(void)
{
    python_frames_init();
    has_exact_cpu_clocks = cpu_clocks_are_exact();
    const char *path = setting("NVTX_INJECTION64_PATH");
    void *library =
        path && same_text(base_name(path), NVTX_LIBRARY_NAME) ? dlopen(path, RTLD_NOW) : NULL;
    ranges_of_thread = library ? dlsym(library, "cupatch_nvtx_thread") : NULL;
    is_initialised = true;
}

static uint64_t range_key(uint32_t root, const struct open_range *range)
{
    return node_key(ENTRY_RANGE, root, (uintptr_t)range);
}

static uint64_t stack_key(uint32_t parent, uint64_t frames_hash)
{
    return node_key(ENTRY_PYTHON_FRAME, parent, frames_hash);
}

/* NOLINTNEXTLINE(misc-no-recursion): at most MAX_OPEN_RANGES deep */
static uint32_t range_node(const struct route *route, uint32_t root, const struct open_range *range)
{
    if (!range) {
        return root;
    }
    uint64_t key = range_key(root, range);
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
    return range_node(route, root, ranges ? ranges->innermost : NULL);
}

/* Before any work, a thread that allocates or waits is the best guess. */
static void note_python_thread(struct python_thread thread)
{
    if (thread.has_started_work || !sites.recent[0].has_started_work) {
        sites.recent[1] = sites.recent[0].id == thread.id ? sites.recent[1] : sites.recent[0];
        sites.recent[0] = thread;
        sites.turn++;
        noted = (struct noted_thread){.turn = thread.has_started_work ? sites.turn : 0,
                                      .state = thread.state,
                                      .ranges = thread.ranges};
    }
}

/* Zero if the thread has ended, or does not stand still for long enough to be read. */
static uint32_t inherited_node(const struct route *route, uintptr_t thread)
{
    struct python_stack stack;
    python_frames_walk(thread, &sites.trail, &stack);
    if (python_stacks_equal(&stack, &sites.inherited)) {
        return sites.inherited_node;
    }
    uint32_t node = python_frames_node(route, 0, &stack);
    python_frames_walk(thread, &sites.trail, &sites.inherited);
    if (!python_stacks_equal(&stack, &sites.inherited)) {
        sites.inherited.count = 0;
        node = 0;
    }
    sites.inherited_node = node;
    return node;
}

static struct trace_context inherit(const struct route *route, const struct python_thread *helper)
{
    SCOPED_LOCK(&sites.lock);
    noted.turn = 0;
    bool is_best_guess = true;
    for (size_t i = 0; i < ARRAY_LENGTH(sites.recent); i++) {
        const struct python_thread *thread = &sites.recent[i];
        if (thread->id == helper->id || !thread->state) {
            continue;
        }
        /* First, so that any change during the walk shows too. */
        int64_t time = has_exact_cpu_clocks ? cpu_clock_ns(thread->cpu_clock) : 0;
        uint32_t node = inherited_node(route, thread->state);
        if (node && time && is_best_guess) {
            noted = (struct noted_thread){sites.turn,
                                          helper->state,
                                          helper->ranges,
                                          {thread->cpu_clock, node, time, thread->ranges}};
        }
        if (node) {
            return (struct trace_context){node, ranges_node(route, 0, thread->ranges),
                                          CONTEXT_IS_INHERITED, 0};
        }
        is_best_guess = false;
    }
    return (struct trace_context){0};
}

static uint32_t own_stack_node(const struct route *route, uint32_t parent, uintptr_t thread,
                               const struct python_stack *stack)
{
    if (stack->count == 0) {
        return parent;
    }
    uint64_t key = stack_key(parent, python_frames_hash(thread));
    uint32_t node = node_find(key);
    if (!node) {
        node = python_frames_node(route, parent, stack);
        node_add_key(key, node);
    }
    return node;
}

/* Moves `node` on to that of the innermost range. False if that is new. */
static inline bool find_known_range(uint32_t *node, const struct thread_ranges *ranges)
{
    const struct open_range *range = ranges ? ranges->innermost : NULL;
    if (UNLIKELY(range)) {
        *node = node_find(range_key(*node, range));
        return *node != 0;
    }
    return true;
}

HOT bool call_site_find_known(struct trace_context *context)
{
    if (UNLIKELY(!noted.turn || noted.turn != sites.turn ||
                 python_frames_thread() != noted.state)) {
        return false;
    }
    const struct waiting_thread *waiting = &noted.waiting;
    *context = (struct trace_context){.stack = waiting->stack};
    if (UNLIKELY(is_helper)) {
        context->flags = CONTEXT_IS_INHERITED;
        if (cpu_clock_ns(waiting->cpu_clock) != waiting->cpu_time ||
            !find_known_range(&context->range, waiting->ranges)) {
            return false;
        }
    }
    uint64_t frames = python_frames_hash(noted.state);
    if (frames) {
        context->stack = node_find(stack_key(context->stack, frames));
    }
    return context->stack && find_known_range(&context->range, noted.ranges);
}

struct trace_context call_site_of_thread(const struct route *route, bool starts_work,
                                         bool wants_native_frames)
{
    struct trace_context context;
    if (!wants_native_frames && call_site_find_known(&context)) {
        return context;
    }
    if (!is_initialised) {
        initialise();
    }
    struct python_thread own = {.id = pthread_self(),
                                .state = python_frames_thread(),
                                .ranges = ranges_of_thread ? ranges_of_thread() : NULL,
                                .has_started_work = starts_work};
    pthread_getcpuclockid(own.id, &own.cpu_clock);
    struct python_stack python;
    python_frames_walk(own.state, NULL, &python);
    /* The first thread is no helper, though it has no frames once the script is over. */
    is_helper = is_helper || (python.count == 0 && python_frames_interpreter() &&
                              getpid() != syscall(SYS_gettid));
    context = is_helper ? inherit(route, &own) : (struct trace_context){0};

    struct native_stack native;
    native.count = 0;
    if (wants_native_frames || (python.count == 0 && !context.stack)) {
        native_frames_walk(python.count > 0 ? python_frames_interpreter() : 0, &native);
    }
    SCOPED_LOCK(&sites.lock);
    if (!is_helper && python.count > 0) {
        note_python_thread(own);
    }
    context.stack = own_stack_node(route, context.stack, own.state, &python);
    context.stack = native_frames_node(route, context.stack, &native);
    context.range = ranges_node(route, context.range, own.ranges);
    return context;
}
