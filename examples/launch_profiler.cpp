// Counts the launches of each kernel, and says which module it came from.
//
//   c++ -shared -fPIC -I$(cupatch path include) -I$CUDA_HOME/include launch_profiler.cpp -o lp.so
//   cupatch run --hook lp.so -- python train.py
#include <cupatch.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cxxabi.h>
#include <dlfcn.h>
#include <map>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

namespace
{

struct Totals {
    long launches = 0;
    std::chrono::nanoseconds time{};
};

struct Profile {
    std::mutex lock;
    // By module, library, or function that was got from a library's kernel.
    std::unordered_map<const void *, std::string> origins;
    std::unordered_map<CUfunction, Totals *> by_handle;
    std::map<std::pair<std::string, std::string>, Totals> by_name_and_origin;
};

// Never destroyed: programs go on calling the driver while they exit.
Profile &profile = *new Profile;

std::string file_name(const std::string &path)
{
    return path.substr(path.rfind('/') + 1);
}

// An image usually lies inside the program or the library that was compiled with it.
std::string origin_of_image(const void *image)
{
    Dl_info place;
    return dladdr(image, &place) ? file_name(place.dli_fname) : "(made at run time)";
}

template <typename Handle>
CUresult load(cupatch_call *call, Handle *handle, const std::string &origin)
{
    CUresult result = cupatch_next(call);
    if (result == CUDA_SUCCESS) {
        std::lock_guard<std::mutex> held(profile.lock);
        profile.origins[*handle] = origin;
        // The new module may reuse the handles of one that is gone.
        profile.by_handle.clear();
    }
    return result;
}

std::string demangled(const char *name)
{
    char *text = name[0] == '_' ? abi::__cxa_demangle(name, nullptr, nullptr, nullptr) : nullptr;
    std::string result = text ? text : name;
    free(text);
    return result;
}

// A launch takes a CUfunction, or a CUkernel in its place.
Totals *identify(CUfunction function)
{
    const char *name = "(unknown)";
    CUmodule module = nullptr;
    CUlibrary library = nullptr;
    if (CUPATCH_DRIVER(cuFuncGetName, &name, function) == CUDA_SUCCESS) {
        CUPATCH_DRIVER(cuFuncGetModule, &module, function);
    } else if (CUPATCH_DRIVER(cuKernelGetName, &name, (CUkernel)function) == CUDA_SUCCESS) {
        CUPATCH_DRIVER(cuKernelGetLibrary, &library, (CUkernel)function);
    }
    std::string origin = "(unknown)";
    for (const void *handle : {(void *)function, (void *)library, (void *)module}) {
        origin = profile.origins.count(handle) ? profile.origins[handle] : origin;
    }
    return &profile.by_name_and_origin[{demangled(name), origin}];
}

CUresult launch(cupatch_call *call, CUfunction function)
{
    auto start = std::chrono::steady_clock::now();
    CUresult result = cupatch_next(call);
    auto time = std::chrono::steady_clock::now() - start;
    if (result == CUDA_SUCCESS) {
        std::lock_guard<std::mutex> held(profile.lock);
        Totals *&totals = profile.by_handle[function];
        totals = totals ? totals : identify(function);
        totals->launches++;
        totals->time += time;
    }
    return result;
}

__attribute__((destructor)) void report()
{
    std::lock_guard<std::mutex> held(profile.lock);
    std::vector<std::pair<std::pair<std::string, std::string>, Totals>> rows(
        profile.by_name_and_origin.begin(), profile.by_name_and_origin.end());
    std::stable_sort(rows.begin(), rows.end(), [](const auto &a, const auto &b) {
        return a.second.launches > b.second.launches;
    });
    if (!rows.empty()) {
        fprintf(stderr, "%9s %9s  %-32s %s\n", "launches", "host ms", "module", "kernel");
    }
    for (const auto &row : rows) {
        fprintf(stderr, "%9ld %9.3f  %-32s %s\n", row.second.launches,
                (double)row.second.time.count() / 1e6, row.first.second.c_str(),
                row.first.first.c_str());
    }
}

} // namespace

CUPATCH_HOOK(cuLaunchKernel)
{
    return launch(call, args->f);
}

CUPATCH_HOOK(cuLaunchKernelEx)
{
    return launch(call, args->f);
}

CUPATCH_HOOK(cuLaunchCooperativeKernel)
{
    return launch(call, args->f);
}

CUPATCH_HOOK(cuModuleLoad)
{
    return load(call, args->module, file_name(args->fname ? args->fname : ""));
}

CUPATCH_HOOK(cuModuleLoadData)
{
    return load(call, args->module, origin_of_image(args->image));
}

CUPATCH_HOOK(cuModuleLoadDataEx)
{
    return load(call, args->module, origin_of_image(args->image));
}

CUPATCH_HOOK(cuModuleLoadFatBinary)
{
    return load(call, args->module, origin_of_image(args->fatCubin));
}

CUPATCH_HOOK(cuLibraryLoadData)
{
    return load(call, args->library, origin_of_image(args->code));
}

CUPATCH_HOOK(cuLibraryLoadFromFile)
{
    return load(call, args->library, file_name(args->fileName ? args->fileName : ""));
}

CUPATCH_HOOK(cuKernelGetFunction)
{
    CUresult result = cupatch_next(call);
    CUlibrary library = nullptr;
    if (result == CUDA_SUCCESS &&
        CUPATCH_DRIVER(cuKernelGetLibrary, &library, args->kernel) == CUDA_SUCCESS) {
        std::lock_guard<std::mutex> held(profile.lock);
        if (profile.origins.count(library)) {
            profile.origins[*args->pFunc] = profile.origins[library];
        }
    }
    return result;
}
