cmake_minimum_required(VERSION 3.20)

option(CUPATCH_SYSTEM_COMPILER "Use the system's C compiler, for sanitizers" OFF)
option(CUPATCH_WERROR "Treat compiler warnings as errors" OFF)
set(CUPATCH_ARCHITECTURE "" CACHE STRING "x86_64 or aarch64; by default, this machine's")

set(architectures x86_64 aarch64)
cmake_host_system_information(RESULT host QUERY OS_PLATFORM)
if(NOT CMAKE_HOST_SYSTEM_NAME STREQUAL "Linux" OR NOT host IN_LIST architectures)
    message(FATAL_ERROR "cupatch builds on x86-64 and aarch64 Linux only.")
endif()
if(CUPATCH_SYSTEM_COMPILER)
    set(architectures ${host})
endif()
if(NOT CUPATCH_ARCHITECTURE)
    set(CUPATCH_ARCHITECTURE ${host})
elseif(NOT CUPATCH_ARCHITECTURE IN_LIST architectures)
    message(FATAL_ERROR "This compiler builds for ${architectures}, not ${CUPATCH_ARCHITECTURE}.")
endif()

if(NOT CUPATCH_SYSTEM_COMPILER)
    include(cmake/zig.cmake)
endif()
project(cupatch LANGUAGES C ASM)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_FLAGS_RELEASE "-O2")
add_compile_definitions(_GNU_SOURCE)
add_compile_options("$<$<COMPILE_LANGUAGE:C>:-Wall;-Wextra;-Wshadow;-Wconversion;-Wmissing-prototypes>")
if(CUPATCH_WERROR)
    add_compile_options("$<$<COMPILE_LANGUAGE:C>:-Werror>")
endif()
# On aarch64 it would be unsigned. Traces, and both ends of a connection, must read it alike.
add_compile_options("$<$<COMPILE_LANGUAGE:C>:-fsigned-char>")
add_link_options("LINKER:-z,now" "LINKER:-z,defs")
if(NOT CUPATCH_SYSTEM_COMPILER)
    # A call passes through many small functions in other files, and finds the caches cold.
    add_compile_options("$<$<COMPILE_LANGUAGE:C>:-flto>")
    add_link_options(-flto $<$<CONFIG:Release>:-O2>)
endif()

set(generated "${CMAKE_BINARY_DIR}/generated")
execute_process(
    COMMAND "${Python_EXECUTABLE}" -B "${CMAKE_SOURCE_DIR}/cmake/generate.py" "${generated}"
            "${CMAKE_C_COMPILER}"
    OUTPUT_VARIABLE nvidia_headers OUTPUT_STRIP_TRAILING_WHITESPACE
    COMMAND_ERROR_IS_FATAL ANY)
# Every include names its path from here, or begins with generated/.
include_directories("${CMAKE_SOURCE_DIR}" "${CMAKE_BINARY_DIR}")
include_directories(SYSTEM ${nvidia_headers})

include(cmake/parts.cmake)
# Both are always described, so that a change of CUPATCH_ARCHITECTURE compiles nothing again.
foreach(architecture IN LISTS architectures)
    add_parts(${architecture})
endforeach()

install(FILES "${generated}/api.json" DESTINATION cupatch/lib)
install(FILES "${generated}/cupatch.h" DESTINATION cupatch/include)
