#include "forwarder/recording/capture/kernels.h"

#include "forwarder/api/driver_log.h"
#include "forwarder/api/facts.h"
#include "forwarder/codec/calls.h"
#include "forwarder/codec/kernel_layout.h"
#include "forwarder/core/kernel_registry.h"
#include "forwarder/core/tap.h"
#include "forwarder/recording/capture/code_handles.h"
#include "forwarder/recording/capture/entry_writer.h"
#include "forwarder/recording/capture/recorder_driver.h"
#include "generated/call_arguments.h"

/* A replay must know how large a variable is, so the call is made again if the program did not ask.
 */
static void observe_variable(uint32_t function, const void *arguments, call_recorder *record)
{
    const struct memory_facts *variable = &function_facts[function].allocates;
    /* The form of before CUDA 3.2 gives only half of the address. */
    if (!argument_address(variable->address, arguments) ||
        variable->address.size != sizeof(CUdeviceptr)) {
        return;
    }
    if (!argument_address(variable->size, arguments)) {
        size_t size = 0;
        _Alignas(max_align_t) char again[MAX_ARGUMENTS_BYTES];
        memcpy(again, arguments, tap_table[function].arguments_size);
        slot_set(again + variable->size.offset, &size);
        record(function, again);
    }
    int is_managed = 0;
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_IS_MANAGED;
    CUdeviceptr address = argument_value(variable->address, arguments);
    CUresult result =
        OWN_CALL(cuPointerGetAttributes, 1, &attribute, (void *[]){&is_managed}, address);
    if (result == CUDA_SUCCESS && is_managed) {
        entry_put_note(function, REPLAY_STOPS,
                       function_table[FUNCTION_cuLibraryGetManaged].why_not_recorded);
    }
}

void kernels_observe(uint32_t function, const void *arguments, const struct buffer *outputs,
                     call_recorder *record)
{
    const struct function_facts *facts = &function_facts[function];
    const void *taken = (void *)argument_value(facts->code, arguments);
    if (call_table[function].effects & EFFECT_UNLOADS) {
        code_handle_unload(taken);
    } else if (call_table[function].effects & EFFECT_ENDS_CONTEXT) {
        code_handles_note_context_end();
    }
    if (kernel_registry_is_invalidated_by(function)) {
        kernel_registry_invalidate();
    } else if (facts->gives_code) {
        for (size_t offset = 0; offset < outputs->size; offset += sizeof(void *)) {
            code_handle_add(slot_get(outputs->data + offset), taken);
        }
    } else if (facts->allocates.kind == MEMORY_GLOBAL) {
        observe_variable(function, arguments, record);
    }
}

static void note_private_module(uint32_t function)
{
    entry_put_note(function, REPLAY_STOPS,
                   "its module was loaded through the driver's private tables, as the CUDA 11 "
                   "runtime does");
}

/* Libraries get some kernels from the driver's private tables, as cuFFT does. A replay can get the
 * same ones by name. */
static void record_lookup(uint32_t taker, CUfunction function, call_recorder *record)
{
    const struct kernel *kernel = kernel_registry_ask_name(recorder_driver_table(), function);
    CUfunction found = NULL;
    struct arguments_cuModuleGetFunction lookup = {
        &found, NULL, kernel && kernel->name ? kernel->name->text : NULL};
    if (lookup.name && OWN_CALL(cuFuncGetModule, &lookup.hmod, function) == CUDA_SUCCESS &&
        code_handle_is_known(lookup.hmod) &&
        record(FUNCTION_cuModuleGetFunction, &lookup) == CUDA_SUCCESS && found == function) {
        code_handle_end_with_any_context(function);
    } else {
        note_private_module(taker);
    }
}

void kernels_check_handle(uint32_t function, const void *arguments, call_recorder *record)
{
    const struct function_facts *facts = &function_facts[function];
    void *handle = (void *)argument_value(facts->code, arguments);
    /* A replay leaves out queries, and a launch's kernel is checked when its layout is asked. */
    if (!handle || facts->is_query || tap_table[function].kernel_offset >= 0 ||
        code_handle_is_known(handle)) {
        return;
    }
    if (facts->takes_function) {
        SCOPED_OWN_QUESTION;
        record_lookup(function, handle, record);
    } else {
        note_private_module(function);
    }
}

static CUresult ask_driver(struct kernel *kernel, call_recorder *record)
{
    SCOPED_BUFFER(sizes);
    SCOPED_OWN_QUESTION;
    uint64_t generation = kernel_generation;
    CUresult result = kernel_layout_ask(recorder_driver_code, kernel->handle, &sizes);
    uint32_t *kept =
        result == CUDA_SUCCESS ? realloc(kernel->argument_sizes, sizes.size + 1) : NULL;
    if (!kept) {
        return result == CUDA_SUCCESS ? CUDA_ERROR_OUT_OF_MEMORY : result;
    }
    kernel->argument_sizes = memcpy(kept, sizes.data, sizes.size);
    kernel->argument_count = (uint32_t)(sizes.size / sizeof(*kept));
    kernel->layout_generation = generation;

    kernel_registry_ask_name(recorder_driver_table(), kernel->handle);
    if (!code_handle_is_known(kernel->handle)) {
        record_lookup(FUNCTION_cuLaunchKernel, kernel->handle, record);
    }
    return CUDA_SUCCESS;
}

static bool is_current(const struct kernel *kernel)
{
    return kernel->layout_generation == kernel_generation;
}

CUresult kernels_layout(CUfunction function, uint32_t *count, const uint32_t **sizes,
                        call_recorder *record)
{
    struct kernel *kernel = function ? kernel_registry_find_or_add(function) : NULL;
    if (!kernel) {
        return function ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_INVALID_HANDLE;
    }
    CUresult result = is_current(kernel) ? CUDA_SUCCESS : ask_driver(kernel, record);
    *count = kernel->argument_count;
    *sizes = kernel->argument_sizes;
    return result;
}

uint32_t kernels_name_in(uint32_t function, const void *arguments, CUresult result,
                         call_recorder *record)
{
    if (!arguments || tap_table[function].kernel_offset < 0) {
        return 0;
    }
    CUfunction handle = tap_kernel_of(function, arguments);
    struct kernel *kernel = kernel_registry_find_or_add(handle);
    bool is_known = kernel && (is_current(kernel) || (result == CUDA_SUCCESS &&
                                                      ask_driver(kernel, record) == CUDA_SUCCESS));
    struct kernel_name *name = is_known ? kernel->name : NULL;
    if (name && !name->is_recorded) {
        name->is_recorded = true;
        entry_put_name(NAME_OF_KERNEL, name->number, name->text);
    }
    return name ? name->number : 0;
}
