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
include_directories(common "${generated}")

file(GLOB description CONFIGURE_DEPENDS forwarder/api/*.py forwarder/generate/*.py)
add_custom_command(
    OUTPUT "${generated}/function_table.c" "${generated}/function_table.h"
    COMMAND "${Python_EXECUTABLE}" -B "${CMAKE_SOURCE_DIR}/cmake/generate.py" "${generated}"
            "${CMAKE_C_COMPILER}"
    DEPENDS ${description}
    VERBATIM)

add_library(common OBJECT common/loaded_elf.c common/util.c)

add_library(cupatch-audit SHARED audit/auditor.c audit/redirect.c audit/pool_x86_64.S)
target_link_libraries(cupatch-audit PRIVATE common dl)

file(GLOB client_sources CONFIGURE_DEPENDS forwarder/client/*.c forwarder/client/*.S)
add_library(cupatch-client SHARED ${client_sources} "${generated}/function_table.c")
target_link_libraries(cupatch-client PRIVATE common pthread)
# Its exit handlers and counts must outlive a driver that the program unloads.
target_link_options(cupatch-client PRIVATE "LINKER:-z,nodelete")

add_library(sample-driver SHARED src/cupatch/demo/sample_driver.c)
set_target_properties(sample-driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1
    LIBRARY_OUTPUT_DIRECTORY sample)
target_link_options(sample-driver PRIVATE "LINKER:-Bsymbolic")

install(TARGETS cupatch-audit cupatch-client LIBRARY DESTINATION cupatch/lib)
install(TARGETS sample-driver LIBRARY DESTINATION cupatch/lib/sample)
