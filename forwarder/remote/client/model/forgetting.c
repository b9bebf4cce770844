#include "forwarder/remote/client/model/forgetting.h"

#include "forwarder/codec/calls.h"
#include "forwarder/remote/client/model/launch_checks.h"
#include "generated/call_arguments.h"

static void forget_all_of(const struct modelled_call *call, enum model_table table)
{
    table_forget_all(model_table(call, table));
}

bool function_makes_model_forget_all(unsigned int function)
{
    return call_table[function].effects & EFFECT_ENDS_CONTEXT ||
           function_facts[function].check == CHECK_SET_LIMIT;
}

static void forget_memory(const struct modelled_call *call, bool changes_state)
{
    const struct memory_facts *frees = &call->facts->frees;
    struct table *table = model_table(call, TABLE_MEMORY);
    if (frees->kind != MEMORY_NONE) {
        model_forget_memory(call, argument_value(frees->address, call->arguments),
                            larger(argument_value(frees->size, call->arguments), 1));
        table_forget(table, NULL);
    } else if (call->facts->check == CHECK_SET_ACCESS) {
        const struct arguments_cuMemSetAccess *a = call->arguments;
        model_forget_memory(call, a->ptr, larger(a->size, 1));
        table_forget(table, NULL);
    } else if (changes_state && call->facts->allocates.kind == MEMORY_NONE &&
               call->facts->role != ROLE_RESERVES_ADDRESSES) {
        table_forget_all(table);
    }
}

/* A function that was not found through its library's kernel may be in any library. */
static void forget_unloaded(const struct modelled_call *call)
{
    uint64_t unloaded = (uintptr_t)slot_get(call->arguments);
    struct table *kernels = model_table(call, TABLE_KERNELS);
    bool is_module = false;
    for (size_t i = 0; i < kernels->count; i++) {
        is_module |= ((struct known_kernel *)table_at(kernels, i))->fact.module == unloaded;
    }
    for (size_t i = kernels->count; i-- > 0;) {
        const struct known_kernel *kernel = table_at(kernels, i);
        if (kernel->fact.module == unloaded || kernel->fact.library == unloaded ||
            (!is_module && !kernel->fact.library)) {
            table_forget(kernels, kernel);
        }
    }
    table_forget(kernels, NULL);
    struct table *handles = model_table(call, TABLE_HANDLES);
    for (size_t i = handles->count; i-- > 0;) {
        const struct known_value *handle = table_at(handles, i);
        if (!table_find(kernels, handle->value, handle->key.second)) {
            table_forget(handles, handle);
        }
    }
    forget_all_of(call, TABLE_SHAPES);
    forget_all_of(call, TABLE_GRAPHS);
    forget_all_of(call, TABLE_MEMORY);
}

/* A function's attribute can be set from any context, and a kernel's reaches its function in each
 * context of the device. */
static bool setting_reaches(const struct modelled_call *call, const struct known_kernel *kernel)
{
    if (call->facts->check == CHECK_SET_KERNEL_ATTRIBUTE) {
        const struct arguments_cuKernelSetAttribute *a = call->arguments;
        return kernel->device == a->dev;
    }
    uint64_t handle = argument_value(call->facts->takes.kernel, call->arguments);
    return kernel == model_kernel_in(call, handle, kernel->key.second);
}

static void forget_other_contexts(const struct modelled_call *call)
{
    struct table *kernels = model_table(call, TABLE_KERNELS);
    uint64_t context = thread_model_context(call->thread);
    if (context && !call->model->has_had_several_contexts) {
        return;
    }
    for (size_t i = kernels->count; i-- > 0;) {
        const struct known_kernel *kernel = table_at(kernels, i);
        if (kernel->key.second != context && setting_reaches(call, kernel)) {
            table_forget(kernels, kernel);
        }
    }
}

static void forget_for_attribute(const struct modelled_call *call)
{
    struct kernel_attribute setting = kernel_attribute_of(call);
    table_forget(model_table(call, TABLE_KERNELS), NULL);
    if (!setting.kernel || setting.kernel->fact.attributes[setting.attribute] != setting.value) {
        forget_all_of(call, TABLE_GRAPHS);
    }
    forget_other_contexts(call);
}

/* A kernel's first run may raise the limit of the stack, and no other. */
static void forget_stack_size(const struct modelled_call *call)
{
    const struct known_kernel *kernel = model_taken_kernel(call);
    bool has_run =
        kernel ? kernel->has_run
               : call->facts->check == CHECK_HOST_FUNCTION ||
                     (call->facts->check == CHECK_GRAPH_LAUNCH &&
                      model_find(call, TABLE_GRAPHS, (uintptr_t)slot_get(call->arguments), 0));
    if (has_run) {
        return;
    }
    struct table *limits = model_table(call, TABLE_LIMITS);
    for (size_t i = limits->count; i-- > 0;) {
        const struct known_value *limit = table_at(limits, i);
        if (limit->key.second == CU_LIMIT_STACK_SIZE) {
            table_forget(limits, limit);
        }
    }
    table_forget(limits, NULL);
}

void forget_what_call_changes(const struct modelled_call *call)
{
    const struct call_description *description = &call_table[call->function];
    const struct function_facts *facts = call->facts;
    enum function_category category = function_table[call->function].category;
    bool changes_state = description->advances & (EPOCH_STATE | EPOCH_MEMORY) && !facts->is_query;
    if (function_makes_model_forget_all(call->function)) {
        for (enum model_table table = 0; table < TABLE_COUNT; table++) {
            /* A context that is still alive keeps its functions' attributes. */
            if (table != TABLE_OVERRIDDEN) {
                forget_all_of(call, table);
            }
        }
    } else if (description->effects & EFFECT_UNLOADS) {
        forget_unloaded(call);
    } else if (description->effects & EFFECT_ENDS_STREAM) {
        struct table *streams = model_table(call, TABLE_STREAMS);
        uint64_t stream = (uintptr_t)model_taken_stream(call);
        const struct table_key *known = table_floor(streams, stream);
        table_forget(streams, known && known->first == stream ? known : NULL);
    } else if (check_sets_attribute(facts->check)) {
        forget_for_attribute(call);
    } else if (category == CATEGORY_MEMORY) {
        forget_memory(call, changes_state);
    } else if (category == CATEGORY_LAUNCH) {
        forget_stack_size(call);
    } else if (category == CATEGORY_GRAPH && changes_state && facts->role != ROLE_SETS_NODE) {
        forget_all_of(call, TABLE_GRAPHS);
        forget_all_of(call, TABLE_LIMITS);
    }
    bool is_plain_record = check_records_event(facts->check) && !call->is_during_capture;
    if (facts->takes.event.size > 0 && !check_only_reads_event(facts->check) && !is_plain_record) {
        table_forget(model_table(call, TABLE_EVENTS), model_taken_event(call));
    }
}
