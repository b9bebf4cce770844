#include "forwarder/remote/worker/dormant_memory.h"

#include "common/util.h"
#include "forwarder/api/driver_log.h"
#include "forwarder/remote/worker/client_memory.h"
#include "forwarder/remote/worker/dormant_copies.h"
#include "forwarder/remote/worker/driver.h"
#include "forwarder/remote/worker/worker.h"
#include "generated/worker_entries.h"

#include <search.h>
#include <sys/mman.h>

/* Each takes one more mapping, and Linux allows a process 65,530. */
enum { MAX_DORMANT_REGIONS = 12000 };

static atomic_bool is_allowed;

/* Held while a region wakes, so a call sees it either dormant or registered. */
static pthread_mutex_t waking_lock = PTHREAD_MUTEX_INITIALIZER;

/* The thread that reads messages takes this lock, so it is never held across a driver call. */
static pthread_mutex_t lists_lock = PTHREAD_MUTEX_INITIALIZER;
static struct memory_notice *wanted;
static atomic_size_t wanted_count;
/* The ranges that have ever woken. If one is allocated again, the GPU may still have its address,
 * which the client would not see a second time. */
static void *woken_ranges;

/* Memory that both processes map could hold an address that the client has never seen. */
void dormant_memory_allow(void)
{
    is_allowed = client_memory_shared_file < 0;
}

static int compare_ranges(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct address_range));
}

static bool has_woken_before(const struct region *region)
{
    SCOPED_LOCK(&lists_lock);
    return tfind(&(struct address_range){region->start, region->end}, &woken_ranges,
                 compare_ranges);
}

static void note_woken(const struct region *region)
{
    SCOPED_LOCK(&lists_lock);
    struct address_range range = {region->start, region->end};
    tree_find_or_add(&woken_ranges, &range, sizeof(range), compare_ranges);
}

bool dormant_memory_map(struct region *region)
{
    if (!is_allowed || page_floor(region->start) != region->start ||
        page_floor(region->end) != region->end ||
        worker_mirror.dormant_count >= MAX_DORMANT_REGIONS || has_woken_before(region)) {
        return false;
    }
    size_t size = region->end - region->start;
    void *view = mmap(NULL, size, PROT_NONE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (view == MAP_FAILED) {
        return false;
    }
    /* With an old size of zero, mremap makes a second mapping, which is as closed as the first. */
    void *second = mremap(view, 0, size, MREMAP_MAYMOVE);
    if (second == MAP_FAILED || mprotect(view, size, PROT_READ | PROT_WRITE) != 0 ||
        mremap(second, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, (void *)region->start) ==
            MAP_FAILED) {
        munmap(second, size);
        munmap(view, size);
        return false;
    }
    memory_prefer_huge_pages(view, size);
    region->upkeep = UPKEEP_DORMANT;
    region->view_offset = (uintptr_t)view - region->start;
    return true;
}

void *dormant_memory_view_of(const void *address)
{
    return (void *)((uintptr_t)address +
                    mirror_find(&worker_mirror, (uintptr_t)address).view_offset);
}

/* In the context, and with the size, that the view has. */
static CUresult register_like_view(const struct region *region)
{
    CUcontext context = NULL;
    size_t size = 0;
    CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_CONTEXT,
                                        CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    void *values[] = {(void *)&context, &size};
    CUresult result = DRIVER(cuPointerGetAttributes)(ARRAY_LENGTH(values), attributes, values,
                                                     region->start + region->view_offset);
    /* With no size, it is being freed. */
    if (result != CUDA_SUCCESS || size == 0) {
        return result;
    }
    result = DRIVER(cuCtxPushCurrent_v2)(context);
    if (result == CUDA_SUCCESS) {
        unsigned int flags =
            region->allocation_flags & ~(unsigned int)CU_MEMHOSTALLOC_WRITECOMBINED;
        result = DRIVER(cuMemHostRegister_v2)((void *)region->start,
                                              smaller(size, region->end - region->start), flags);
        DRIVER(cuCtxPopCurrent_v2)(&context);
    }
    return result;
}

/* Needs waking_lock. It is compared from before the GPU can reach it. */
static void wake(const struct region *region)
{
    if (!mirror_wake(&worker_mirror, region->start, region->serial)) {
        return;
    }
    note_woken(region);
    SCOPED_RELAXED_CAPTURE(driver_code);
    SCOPED_OWN_QUESTION;
    size_t size = region->end - region->start;
    CUresult result = mprotect((void *)region->start, size, PROT_READ | PROT_WRITE) == 0
                          ? register_like_view(region)
                          : CUDA_ERROR_OUT_OF_MEMORY;
    /* After a kernel's fault, every call fails, and the program hears of that itself. */
    bool is_after_fault = result >= CUDA_ERROR_ILLEGAL_ADDRESS &&
                          result <= CUDA_ERROR_LAUNCH_FAILED &&
                          result != CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    if (result != CUDA_SUCCESS && !is_after_fault) {
        warn("the pinned memory at %p cannot be put in the GPU's reach (error %d), so work that "
             "uses it may fail. Run the program with CUPATCH_SHORTCUTS=none.",
             (void *)region->start, result);
    }
}

bool dormant_memory_wake_soon(struct memory_notice notice)
{
    SCOPED_LOCK(&lists_lock);
    struct memory_notice *list = realloc(wanted, (wanted_count + 1) * sizeof(*list));
    if (list) {
        wanted = list;
        list[wanted_count++] = notice;
    }
    return list != NULL;
}

/* They stay counted until they are registered, so that other threads' calls wait for that. */
static void wake_wanted(void)
{
    SCOPED_LOCK(&waking_lock);
    for (size_t done = 0;; done++) {
        struct memory_notice notice;
        {
            SCOPED_LOCK(&lists_lock);
            if (done == wanted_count) {
                wanted_count = 0;
                return;
            }
            notice = wanted[done];
        }
        struct region region = mirror_find(&worker_mirror, notice.range.start);
        if (region.serial == notice.region_serial) {
            wake(&region);
        }
    }
}

void dormant_memory_wake(uintptr_t start, uintptr_t end)
{
    if (!is_allowed) {
        return;
    }
    SCOPED_LOCK(&waking_lock);
    for (struct region region = mirror_next(&worker_mirror, start);
         region.kind != REGION_NONE && region.start < end;
         region = mirror_next(&worker_mirror, region.end)) {
        if (region.upkeep == UPKEEP_DORMANT) {
            wake(&region);
            SCOPED_LOCK(&worker_exchange.send_lock);
            memory_notice_send(
                &worker_exchange,
                (struct memory_notice){NOTICE_WAKES, 0, region.serial, {region.start, region.end}});
        }
    }
}

/* A region that is waking at this moment is registered afterwards. */
static struct region settled_region_at(uintptr_t address)
{
    SCOPED_LOCK(&waking_lock);
    return mirror_find(&worker_mirror, address);
}

void dormant_memory_unregistered(const struct region *region)
{
    if (settled_region_at(region->start).upkeep != UPKEEP_DORMANT) {
        SCOPED_OWN_QUESTION;
        DRIVER(cuMemHostUnregister)((void *)region->start);
    }
}

/* The client wakes a region for any other copy than one between it and the GPU's own memory. */
static struct dormant_copy redirect(void *arguments)
{
    struct linear_copy copy;
    memcpy(&copy, arguments, sizeof(copy));
    for (size_t i = 0; i < ARRAY_LENGTH(copy.operands); i++) {
        uintptr_t start = (uintptr_t)copy.operands[i];
        struct region region = settled_region_at(start);
        struct dormant_copy found = {
            {start, start + copy.size}, region.serial, i == COPY_DESTINATION};
        if (region.upkeep != UPKEEP_DORMANT) {
            continue;
        }
        if (found.is_written && !windows_open(&worker_mirror, found.range)) {
            dormant_memory_wake(region.start, region.end);
            break;
        }
        copy.operands[i] = (char *)(start + region.view_offset);
        memcpy(arguments, &copy, sizeof(copy));
        return found;
    }
    return (struct dormant_copy){0};
}

struct dormant_copy dormant_memory_before_call(struct invocation *call)
{
    /* The driver takes no registration from a thread of its own. */
    if (wanted_count > 0 && call->header.lane < MAX_THREAD_LANES) {
        wake_wanted();
    }
    unsigned int effects = call_table[call->header.function].effects;
    if (is_allowed && effects & EFFECT_ENDS_CONTEXT) {
        dormant_copies_abandon();
    }
    return is_allowed && effects & EFFECT_LINEAR_COPY ? redirect(call->arguments)
                                                      : (struct dormant_copy){0};
}

static void explain_fault(unsigned int function)
{
    static atomic_bool is_explained;
    if (worker_mirror.dormant_count > 0 && !atomic_exchange(&is_explained, true)) {
        warn(
            "%s reports an illegal address. That may be in pinned memory which is out of the GPU's "
            "reach, since its address was not seen to go there. To find out, run the program with "
            "CUPATCH_SHORTCUTS=none.",
            function_table[function].name);
    }
}

/* Facts about the copy's memory are for the program's address, not the view's. */
static void undo_redirect(void *arguments, struct dormant_copy dormant)
{
    struct linear_copy copy;
    memcpy(&copy, arguments, sizeof(copy));
    copy.operands[dormant.is_written ? COPY_DESTINATION : COPY_SOURCE] =
        (char *)dormant.range.start;
    memcpy(arguments, &copy, sizeof(copy));
}

void dormant_memory_after_call(struct invocation *call, struct dormant_copy copy, int status)
{
    if (status == CUDA_ERROR_ILLEGAL_ADDRESS) {
        explain_fault(call->header.function);
    }
    if (copy.range.end) {
        undo_redirect(call->arguments, copy);
        dormant_copies_add(copy, status == CUDA_SUCCESS ? call->codec.stream : NULL);
    }
    if (is_allowed && call->header.flags & CALL_SHOWS_DEVICE_WRITES) {
        dormant_copies_collect();
    }
}

enum answer { NEEDS_WAKING, SAME_IN_VIEW, ADDRESS_IN_VIEW };

/* The CUDA runtime asks for these, and frameworks do that before each copy. */
static enum answer answer_to(CUpointer_attribute attribute)
{
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return SAME_IN_VIEW;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return ADDRESS_IN_VIEW;
    default:
        return NEEDS_WAKING;
    }
}

struct question {
    unsigned int count;
    CUpointer_attribute *attributes;
    void **answers;
    bool is_single;
};

static CUresult ask(struct question question, CUdeviceptr address)
{
    return question.is_single
               ? DRIVER(cuPointerGetAttribute)(*question.answers, *question.attributes, address)
               : DRIVER(cuPointerGetAttributes)(question.count, question.attributes,
                                                question.answers, address);
}

static bool view_can_answer(struct question question)
{
    bool can = question.attributes && question.answers;
    for (unsigned int i = 0; can && i < question.count; i++) {
        can = question.answers[i] && answer_to(question.attributes[i]) != NEEDS_WAKING;
    }
    return can;
}

/* False if one lies outside the view, as where the GPU has addresses of its own for host memory. */
static bool move_answers_back(struct question question, const struct region *region)
{
    bool moved = true;
    for (unsigned int i = 0; moved && i < question.count; i++) {
        if (answer_to(question.attributes[i]) == ADDRESS_IN_VIEW) {
            uintptr_t address = (uintptr_t)slot_get(question.answers[i]) - region->view_offset;
            slot_set(question.answers[i], (void *)address);
            moved = lies_within(address, 1, region->start, region->end);
        }
    }
    return moved;
}

static CUresult answer(struct question question, CUdeviceptr address)
{
    struct region region = is_allowed ? settled_region_at(address) : (struct region){0};
    if (region.upkeep != UPKEEP_DORMANT) {
        return ask(question, address);
    }
    if (view_can_answer(question)) {
        CUresult result = ask(question, address + region.view_offset);
        if (result != CUDA_SUCCESS || move_answers_back(question, &region)) {
            return result;
        }
    }
    dormant_memory_wake(region.start, region.end);
    return ask(question, address);
}

CUresult worker_cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr ptr)
{
    return answer((struct question){1, &attribute, &data, .is_single = true}, ptr);
}

CUresult worker_cuPointerGetAttributes(unsigned int numAttributes, CUpointer_attribute *attributes,
                                       void **data, CUdeviceptr ptr)
{
    return answer((struct question){numAttributes, attributes, data, .is_single = false}, ptr);
}
