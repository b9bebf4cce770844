/* Everything that the description is read from: NVIDIA's headers, and what they leave out. */
#ifndef CUPATCH_API_H
#define CUPATCH_API_H

/* These declare every version of each function, under the name that is exported. */
#define __CUDA_API_VERSION_INTERNAL
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <cudaTypedefs.h>
#include <nvml.h>

/* Their header is not in the runtime's wheel. */
CUresult cuProfilerStart(void);
CUresult cuProfilerStop(void);
typedef CUresult (*PFN_cuProfilerStart_v4000)(void);
typedef CUresult (*PFN_cuProfilerStop_v4000)(void);

/* Entries of the driver's private tables. remote/transport/private_tables.c says where each one is.
 */
typedef void (*store_destructor)(CUcontext context, void *key, void *value);
typedef void (*function_visitor)(void *user, CUfunction function, uint64_t owner);

CUresult privatePrimaryContext(CUcontext *context, CUdevice device);
CUresult privateLoadModule(CUmodule *module, const void *image);
CUresult privateLoadModuleEx(CUmodule *module, const void *image, uint64_t options, uint64_t values,
                             unsigned int count);
CUresult privateForgetModule(uint64_t module);
CUresult privateCurrentContext(CUcontext *context);
CUresult privateStorePut(CUcontext context, uint64_t key, uint64_t value, store_destructor destroy);
CUresult privateStoreDelete(CUcontext context, uint64_t key);
CUresult privateStoreGet(uint64_t *value, CUcontext context, uint64_t key);
CUresult privateContextKind(CUcontext context, unsigned int *kind, CUcontext *parent);
CUresult privateContextId(CUcontext context, uint64_t *id);
CUresult privateStreamObject(CUcontext context, CUstream stream, uint64_t *object);
CUresult privateStreamId(CUcontext context, uint64_t object, uint64_t *id);
CUresult privateWalkModule(CUcontext context, CUmodule module, function_visitor visit,
                           uint64_t user);

/* What the client asks of its worker for its own needs. */
enum { PRIVATE_TABLE_WORDS = 128, CHECK_ANSWER_BYTES = 16 };
enum cache_kind { CACHE_MODULES, CACHE_COPIES, CACHE_KIND_COUNT };

CUresult cupatchSetVariables(const char *assignments, size_t size);
CUresult cupatchAddConnections(unsigned int count);
CUresult cupatchProbe(const char *padding, size_t size);
CUresult cupatchNoteSlowNetwork(int can_compress, int *compresses, uint64_t *cache_limits);
CUresult cupatchKernelLayout(CUfunction function, uint32_t *count, const uint32_t **sizes);
CUresult cupatchBorrow(uint64_t address, size_t size);
CUresult cupatchPrivateTable(const CUuuid *id, uint64_t *address, uint64_t *words);
/* Answers for `count` versions in a row. */
CUresult cupatchRuntimeCheck(unsigned int version, unsigned int count, uint64_t seconds,
                             char *answers, int pid, uint64_t thread);
CUresult cupatchStartTiming(int driver_version, char *reason, size_t size);
CUresult cupatchLabelWork(uint32_t thread, uint64_t call_start, uint64_t stream);
CUresult cupatchTakeTimes(int effort, char *bytes, size_t size, char *state, size_t state_size);
CUresult cupatchNvmlErrorString(nvmlReturn_t error, const char **text);
CUresult cupatchNvidiaSmi(const char *words, size_t size, int is_repeat, int *status);

#endif
