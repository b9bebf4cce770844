cmake_minimum_required(VERSION 3.20)

option(CUPATCH_SYSTEM_COMPILER "Use the system's C compiler, for sanitizers" OFF)
option(CUPATCH_WERROR "Treat compiler warnings as errors" OFF)

if(NOT CUPATCH_SYSTEM_COMPILER)
    include(cmake/zig.cmake)
endif()
project(cupatch LANGUAGES C ASM)
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
    message(FATAL_ERROR "cupatch builds on x86-64 Linux only.")
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_C_FLAGS_RELEASE "-O2")
add_compile_definitions(_GNU_SOURCE)
add_compile_options("$<$<COMPILE_LANGUAGE:C>:-Wall;-Wextra;-Wshadow;-Wconversion;-Wmissing-prototypes>")
if(CUPATCH_WERROR)
    add_compile_options("$<$<COMPILE_LANGUAGE:C>:-Werror>")
endif()
add_link_options("LINKER:-z,now" "LINKER:-z,defs")

set(generated "${CMAKE_BINARY_DIR}/generated")
execute_process(
    COMMAND "${Python_EXECUTABLE}" -B "${CMAKE_SOURCE_DIR}/cmake/generate.py" "${generated}"
            "${CMAKE_C_COMPILER}"
    OUTPUT_VARIABLE nvidia_headers OUTPUT_STRIP_TRAILING_WHITESPACE
    COMMAND_ERROR_IS_FATAL ANY)
include_directories(common forwarder/api forwarder/wire "${generated}")
include_directories(SYSTEM ${nvidia_headers})

add_library(common OBJECT common/loaded_elf.c common/own_memory.c common/util.c)

add_library(cupatch-audit SHARED audit/auditor.c audit/redirect.c audit/pool_x86_64.S)
target_link_libraries(cupatch-audit PRIVATE common dl)

file(GLOB wire_sources CONFIGURE_DEPENDS forwarder/wire/*.c)
add_library(wire OBJECT ${wire_sources} "${generated}/function_table.c" "${generated}/call_table.c"
    "${generated}/call_invokers.c")

file(GLOB client_sources CONFIGURE_DEPENDS forwarder/client/*.[cS] forwarder/remote/*.[cS]
    forwarder/taps/*.c forwarder/recorder/*.c)
add_library(cupatch-client SHARED ${client_sources} forwarder/shim/stubs_x86_64.S
    "${generated}/remote_entries.c" "${generated}/tap_table.c" "${generated}/trace_schema.c")
target_include_directories(cupatch-client PRIVATE forwarder/client forwarder/remote forwarder/taps
    forwarder/recorder)
target_compile_definitions(cupatch-client PRIVATE [[STUB_LIST="driver_functions.def"]])
target_link_libraries(cupatch-client PRIVATE common wire dl pthread)
# Its threads, exit handlers and counts must outlive a driver that the program unloads.
target_link_options(cupatch-client PRIVATE "LINKER:-z,nodelete")

function(add_shim target name list)
    add_library(${target} SHARED forwarder/shim/stubs_x86_64.S)
    target_compile_definitions(${target} PRIVATE STUBS_EXPORTED "STUB_LIST=\"${list}\"")
    target_link_libraries(${target} PRIVATE cupatch-client)
    set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SUFFIX .so.1
        LIBRARY_OUTPUT_DIRECTORY shim LINKER_LANGUAGE C
        BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/..")
    install(TARGETS ${target} LIBRARY DESTINATION cupatch/lib/shim)
    # A copy, because a wheel cannot hold a link.
    install(PROGRAMS "$<TARGET_FILE:${target}>" DESTINATION cupatch/lib/shim RENAME lib${name}.so)
endfunction()
add_shim(driver-shim cuda driver_functions.def)
add_shim(nvml-shim nvidia-ml nvml_functions.def)

file(GLOB server_sources CONFIGURE_DEPENDS forwarder/server/*.[cS])
add_executable(cupatch-server ${server_sources} "${generated}/worker_entries.c")
target_include_directories(cupatch-server PRIVATE forwarder/server)
target_link_libraries(cupatch-server PRIVATE common wire dl pthread)
# At a fixed address it would sit on a client's heap; and the driver must find its getpid.
target_link_options(cupatch-server PRIVATE -pie -rdynamic)
install(TARGETS cupatch-server RUNTIME DESTINATION cupatch/lib)

add_library(cupatch-replay SHARED forwarder/replay/decoder.c forwarder/recordings/call_frames.c)
target_link_libraries(cupatch-replay PRIVATE common wire dl pthread)

add_library(sample-driver SHARED src/cupatch/demo/sample_driver.c)
set_target_properties(sample-driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1
    LIBRARY_OUTPUT_DIRECTORY sample)
target_link_options(sample-driver PRIVATE "LINKER:-Bsymbolic")

install(TARGETS cupatch-audit cupatch-client cupatch-replay LIBRARY DESTINATION cupatch/lib)
install(FILES "${generated}/api.json" DESTINATION cupatch/lib)
install(FILES "${generated}/cupatch.h" DESTINATION cupatch/include)
install(TARGETS sample-driver LIBRARY DESTINATION cupatch/lib/sample)
