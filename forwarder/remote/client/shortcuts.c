#include "forwarder/remote/client/shortcuts.h"

#include "common/util.h"

#include <strings.h>

/* Lists are typed with commas or blanks, and pasted with their quotes. */
static const char separators[] = ", \t\r\n\"'";

static unsigned int named_by(const char *word, size_t length)
{
    static const struct {
        const char *name;
        unsigned int bits;
    } names[] = {
        {"calls", SHORTCUT_CALLS},
        {"handles", SHORTCUT_HANDLES},
        {"pinned", SHORTCUT_PINNED},
        {"managed", SHORTCUT_MANAGED},
        {"modules", SHORTCUT_MODULES},
        {"nvrtc", SHORTCUT_NVRTC},
        {"all", ~0U},
        {"1", ~0U},
        {"none", 0},
        {"0", 0},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        if (strlen(names[i].name) == length && strncasecmp(names[i].name, word, length) == 0) {
            return names[i].bits;
        }
    }
    warn("\"%.*s\" in CUPATCH_SHORTCUTS is ignored. The names are all, none, calls, handles, "
         "pinned, managed, modules and nvrtc.",
         (int)length, word);
    return 0;
}

unsigned int shortcuts_asked_for(void)
{
    const char *rest = setting("CUPATCH_SHORTCUTS");
    if (!rest || !rest[strspn(rest, separators)]) {
        return ~0U;
    }
    unsigned int bits = 0;
    while (*(rest += strspn(rest, separators))) {
        size_t length = strcspn(rest, separators);
        bits |= named_by(rest, length);
        rest += length;
    }
    return bits;
}
