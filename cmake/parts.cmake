# The libraries and programs of one architecture. Each target is called NAME-ARCHITECTURE, and is
# built in a folder named after the architecture.

function(install_part target folder)
    if(architecture STREQUAL host)
        install(TARGETS ${target} DESTINATION cupatch/lib/${folder})
    else()
        # The linker has stripped it, since this machine's `strip` may not know its format.
        install(PROGRAMS "$<TARGET_FILE:${target}>" DESTINATION cupatch/lib/${folder})
    endif()
endfunction()

# KIND is STATIC, SHARED or EXECUTABLE. SOURCES may be patterns.
function(add_part name kind)
    cmake_parse_arguments(PARSE_ARGV 2 part "" "FILE;FOLDER" "SOURCES;USES;LINK_OPTIONS")
    set(target ${name}-${architecture})
    set(sources)
    foreach(source IN LISTS part_SOURCES)
        if(source MATCHES "[*]")
            file(GLOB source CONFIGURE_DEPENDS "${source}")
        endif()
        list(APPEND sources ${source})
    endforeach()
    if(kind STREQUAL "EXECUTABLE")
        add_executable(${target} ${sources})
    else()
        add_library(${target} ${kind} ${sources})
    endif()
    if(architecture STREQUAL host)
        # For clang-tidy, which would otherwise check each file twice.
        set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS ON)
    else()
        target_compile_options(${target} PRIVATE --target=${architecture}-${zig_system})
        target_link_options(${target} PRIVATE --target=${architecture}-${zig_system}
            $<$<CONFIG:Release>:-s>)
    endif()
    if(architecture STREQUAL "x86_64")
        # Otherwise a prefetch for writing only reads. Processors that lack it ignore it.
        target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:C>:-mprfchw>)
    endif()
    if(NOT architecture STREQUAL CUPATCH_ARCHITECTURE)
        set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL ON)
    endif()
    list(TRANSFORM part_USES APPEND -${architecture})
    target_link_libraries(${target} PRIVATE ${part_USES})
    if(kind STREQUAL "STATIC")
        return()
    endif()

    target_link_libraries(${target} PRIVATE dl pthread)
    target_link_options(${target} PRIVATE ${part_LINK_OPTIONS})
    set_target_properties(${target} PROPERTIES OUTPUT_NAME ${part_FILE} PREFIX "" SUFFIX ""
        LIBRARY_OUTPUT_DIRECTORY ${architecture}/${part_FOLDER}
        RUNTIME_OUTPUT_DIRECTORY ${architecture}/${part_FOLDER} LINKER_LANGUAGE C)
    if(architecture STREQUAL CUPATCH_ARCHITECTURE)
        install_part(${target} "${part_FOLDER}")
    endif()
endfunction()

function(add_shim name list)
    add_part(${name}-shim SHARED FILE lib${name}.so.1 FOLDER shim
        SOURCES forwarder/library/stubs.S USES client)
    set(target ${name}-shim-${architecture})
    target_compile_definitions(${target} PRIVATE STUBS_EXPORTED "STUB_LIST=\"generated/${list}\"")
    set_target_properties(${target} PROPERTIES
        BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/..")
    if(architecture STREQUAL CUPATCH_ARCHITECTURE)
        # A copy, because a wheel cannot hold a link.
        install(PROGRAMS "$<TARGET_FILE:${target}>" DESTINATION cupatch/lib/shim
            RENAME lib${name}.so)
    endif()
endfunction()

function(add_parts architecture)
    set(assembly *_${architecture}.S)
    add_part(common STATIC SOURCES common/*.c)
    add_part(api STATIC
        SOURCES forwarder/api/*.c "${generated}/function_table.c" "${generated}/function_facts.c"
        USES common)
    add_part(codec STATIC
        SOURCES forwarder/codec/*.c "${generated}/call_table.c" "${generated}/call_invokers.c"
        USES api)
    add_part(memory STATIC SOURCES forwarder/memory/*.c USES api)
    add_part(cupti STATIC SOURCES forwarder/cupti/*.c USES api)
    add_part(transport STATIC SOURCES forwarder/remote/transport/*.c USES codec memory)

    add_part(audit SHARED FILE libcupatch-audit.so SOURCES audit/*.c audit/pool.S USES common)

    add_part(client SHARED FILE libcupatch-client.so
        SOURCES forwarder/library/*.c forwarder/library/${assembly} forwarder/library/stubs.S
            forwarder/core/*.c forwarder/core/${assembly} forwarder/trace/*.c
            forwarder/trace/profile/*.c forwarder/hooks/*.c
            forwarder/recording/capture/*.c forwarder/remote/client/*.c
            forwarder/remote/client/model/*.c forwarder/remote/client/wrappers/*.c
            forwarder/remote/client/${assembly} "${generated}/remote_entries.c"
            "${generated}/tap_table.c" "${generated}/trace_schema.c"
        USES transport cupti
        # Its threads, exit handlers and counts must outlive a driver that the program unloads.
        LINK_OPTIONS "LINKER:-z,nodelete")
    target_compile_definitions(client-${architecture} PRIVATE [[STUB_LIST="generated/driver_functions.def"]])

    add_part(nvtx SHARED FILE libcupatch-nvtx.so SOURCES forwarder/trace/profile/nvtx/*.c
        USES common LINK_OPTIONS "LINKER:-z,nodelete")

    add_part(tally SHARED FILE libcupatch-tally.so SOURCES forwarder/trace/profile/tally/*.c
        USES common)

    add_shim(cuda driver_functions.def)
    add_shim(nvidia-ml nvml_functions.def)

    add_part(server EXECUTABLE FILE cupatch-server
        SOURCES forwarder/remote/server/*.c forwarder/remote/worker/*.c
            forwarder/remote/worker/${assembly} forwarder/remote/worker/limit/*.c
            forwarder/remote/worker/smi/*.c
            "${generated}/worker_entries.c" "${generated}/accounting.c"
        USES transport cupti
        # At a fixed address it would sit on a client's heap; and the driver must find its getpid.
        LINK_OPTIONS -pie -rdynamic)

    add_part(nvidia-smi EXECUTABLE FILE nvidia-smi FOLDER bin
        SOURCES forwarder/remote/nvidia_smi/*.c USES client common LINK_OPTIONS -pie)
    set_target_properties(nvidia-smi-${architecture} PROPERTIES
        BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/..")

    # `cupatch patch` takes a driver of either architecture, and ssh:// a host of either.
    if(NOT architecture STREQUAL CUPATCH_ARCHITECTURE)
        foreach(target audit-${architecture} client-${architecture} server-${architecture})
            set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL OFF)
            install_part(${target} ${architecture})
        endforeach()
    endif()

    add_part(tunnel EXECUTABLE FILE cupatch-tunnel SOURCES forwarder/remote/ssh/tunnel.c
        USES transport LINK_OPTIONS -pie)

    add_part(witness EXECUTABLE FILE signal-witness SOURCES src/cupatch/commands/witness.c
        LINK_OPTIONS -pie)

    add_part(replay SHARED FILE libcupatch-replay.so
        SOURCES forwarder/recording/replay/*.c forwarder/recording/format/*.c USES codec)

    add_part(sample-driver SHARED FILE libcuda.so.1 FOLDER sample
        SOURCES src/cupatch/demo/sample_driver.c LINK_OPTIONS "LINKER:-Bsymbolic")
endfunction()
