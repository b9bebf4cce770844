#include "forwarder/trace/profile/native_frames.h"

#include "common/util.h"
#include "forwarder/trace/profile/nodes.h"

#include <execinfo.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <sys/stat.h>

enum { MAX_BUILD_ID_BYTES = 64 };

struct library {
    /* The address to look for. */
    uintptr_t wanted;
    /* It lasts for as long as one of the library's frames is on the stack. */
    struct dl_phdr_info info;
    uintptr_t start;
    uintptr_t end;
};

static bool holds(const struct library *library, uintptr_t address)
{
    return address >= library->start && address < library->end;
}

static int check_library(struct dl_phdr_info *info, size_t size, void *argument)
{
    (void)size;
    struct library *library = argument;
    struct library found = {library->wanted, *info, UINTPTR_MAX, 0};
    for (const Elf64_Phdr *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum;
         part++) {
        if (part->p_type == PT_LOAD) {
            found.start = smaller(found.start, info->dlpi_addr + part->p_vaddr);
            found.end = larger(found.end, info->dlpi_addr + part->p_vaddr + part->p_memsz);
        }
    }
    if (holds(&found, library->wanted)) {
        *library = found;
    }
    return library->end != 0;
}

/* Its range is empty if no library has the address. */
static struct library library_at(uintptr_t address)
{
    struct library library = {.wanted = address};
    if (address) {
        dl_iterate_phdr(check_library, &library);
    }
    return library;
}

void native_frames_walk(uintptr_t boundary, struct native_stack *stack)
{
    size_t count = (size_t)backtrace(stack->frames, MAX_NATIVE_FRAMES);
    struct library client = library_at((uintptr_t)native_frames_walk);
    struct library outermost = library_at(boundary);
    stack->unloads = client.info.dlpi_subs;
    stack->count = 0;
    for (size_t i = 0; i < count && !holds(&outermost, (uintptr_t)stack->frames[i]); i++) {
        if (!holds(&client, (uintptr_t)stack->frames[i])) {
            stack->frames[stack->count++] = stack->frames[i];
        }
    }
}

static void find_build_id(const char *notes, const Elf64_Phdr *part, char *hexadecimal)
{
    size_t alignment = larger(part->p_align, sizeof(uint32_t));
    for (size_t offset = 0; offset + sizeof(Elf64_Nhdr) <= part->p_memsz;) {
        const Elf64_Nhdr *note = (const Elf64_Nhdr *)(notes + offset);
        size_t start = offset + sizeof(*note) + note->n_namesz;
        start += -start % alignment;
        offset = start + note->n_descsz;
        if (offset <= part->p_memsz && note->n_type == NT_GNU_BUILD_ID &&
            note->n_namesz == sizeof("GNU") && memcmp(note + 1, "GNU", sizeof("GNU")) == 0) {
            for (size_t i = 0; i < smaller(note->n_descsz, MAX_BUILD_ID_BYTES); i++) {
                sprintf(hexadecimal + (2 * i), "%02x", (uint8_t)notes[start + i]);
            }
        }
        offset += -offset % alignment;
    }
}

static uint32_t library_node(const struct route *route, const struct library *library)
{
    const struct dl_phdr_info *info = &library->info;
    uint64_t key = node_key(ENTRY_LIBRARY, 0, node_hash_add(info->dlpi_subs, library->start));
    uint32_t known = node_find(key);
    if (known) {
        return known;
    }
    char build_id[(2 * MAX_BUILD_ID_BYTES) + 1] = "";
    for (const Elf64_Phdr *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum;
         part++) {
        if (part->p_type == PT_NOTE) {
            find_build_id((const char *)(info->dlpi_addr + part->p_vaddr), part, build_id);
        }
    }
    const char *name = *info->dlpi_name ? info->dlpi_name : "/proc/self/exe";
    char path[PATH_MAX];
    struct stat status;
    struct library_entry entry = {stat(name, &status) == 0 ? (uint64_t)status.st_size : 0};
    struct node_content content = {
        ENTRY_LIBRARY, &entry, sizeof(entry), {realpath(name, path) ? path : name, build_id}};
    return node_add(route, key, content);
}

static uint32_t add_frame(const struct route *route, uint64_t key, uint32_t parent,
                          uintptr_t address)
{
    struct library library = library_at(address);
    struct native_frame_entry entry = {parent, library.end ? library_node(route, &library) : 0,
                                       address - library.info.dlpi_addr};
    return node_add(route, key,
                    (struct node_content){ENTRY_NATIVE_FRAME, &entry, sizeof(entry), {0}});
}

uint32_t native_frames_node(const struct route *route, uint32_t parent,
                            const struct native_stack *stack)
{
    for (size_t i = stack->count; i-- > 0;) {
        /* The return address itself may belong to the next line. */
        uintptr_t address = (uintptr_t)stack->frames[i] - 1;
        uint64_t key =
            node_key(ENTRY_NATIVE_FRAME, parent, node_hash_add(stack->unloads << 48, address));
        uint32_t known = node_find(key);
        parent = known ? known : add_frame(route, key, parent, address);
    }
    return parent;
}
