#include "address_space.h"

#include "mirror.h"
#include "util.h"

#include <fcntl.h>

enum { MAX_GAPS = 512, MAPS_BYTES = 1 << 17, LOWEST_ADDRESS = 1 << 16, STACK_ROOM = 1 << 20 };

struct range {
    uintptr_t start;
    uintptr_t end;
};

static struct range reserved[MAX_GAPS];
static size_t reserved_count;

static bool reserve_outside_zones(struct range gap, uintptr_t zone_start)
{
    const struct range outside[] = {
        {LOWEST_ADDRESS, LOW_ZONE_START},
        {LOW_ZONE_END, zone_start},
        {zone_start + ZONE_BYTES, ADDRESS_SPACE_END},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(outside); i++) {
        struct range part = {larger(gap.start, outside[i].start), smaller(gap.end, outside[i].end)};
        if (part.start < part.end) {
            if (reserved_count == MAX_GAPS || !memory_reserve(part.start, part.end)) {
                return false;
            }
            reserved[reserved_count++] = part;
        }
    }
    return true;
}

/* With no allocation, which would change what is being read. */
static bool read_maps(char text[MAPS_BYTES])
{
    SCOPED_FD int fd = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
    size_t size = 0;
    ssize_t length = -1;
    while (fd >= 0 && (length = read(fd, text + size, MAPS_BYTES - 1 - size)) > 0) {
        size += (size_t)length;
    }
    text[size] = '\0';
    return length == 0 && size < MAPS_BYTES - 1;
}

bool address_space_confine(uintptr_t zone_start)
{
    static char maps[MAPS_BYTES];
    bool confined = read_maps(maps);
    uintptr_t free_from = 0;
    char *rest = NULL;
    for (char *line = strtok_r(maps, "\n", &rest); confined && line;
         line = strtok_r(NULL, "\n", &rest)) {
        char *dash;
        uintptr_t start = strtoul(line, &dash, 16);
        if (start < ADDRESS_SPACE_END) {
            uintptr_t growth = strstr(line, "[stack]") ? STACK_ROOM : 0;
            confined = reserve_outside_zones((struct range){free_from, start - growth}, zone_start);
            free_from = strtoul(dash + 1, NULL, 16);
        }
    }
    return confined &&
           reserve_outside_zones((struct range){free_from, ADDRESS_SPACE_END}, zone_start);
}

bool address_space_is_reserved(uintptr_t start, size_t size)
{
    for (size_t i = 0; i < reserved_count; i++) {
        if (lies_within(start, size, reserved[i].start, reserved[i].end)) {
            return true;
        }
    }
    return false;
}
