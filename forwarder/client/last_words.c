#include "last_words.h"

#include "imports.h"
#include "util.h"

#define LEAVING_FUNCTION(name) extern char last_words_before_##name[];
#include "leaving_functions.def"
#undef LEAVING_FUNCTION

static void (*speaker)(enum last_words_moment);

void *last_words_say(void *resume)
{
    speaker(LAST_WORDS_LEAVING);
    return resume;
}

static void at_quick_exit_handler(void)
{
    speaker(LAST_WORDS_EXITING);
}

static void on_exit_handler(int status, void *unused)
{
    (void)status, (void)unused;
    speaker(LAST_WORDS_EXITING);
}

/* Other libraries' destructors still call the driver. A handler that is registered during exit
 * runs after all of them. */
__attribute__((destructor)) static void on_unload(void)
{
    if (speaker) {
        speaker(LAST_WORDS_UNLOADING);
        on_exit(on_exit_handler, NULL);
    }
}

void last_words_init(void (*speak)(enum last_words_moment))
{
    speaker = speak;
    at_quick_exit(at_quick_exit_handler);

    /* Forked workers, Python's among them, leave by _exit. */
    static const struct import_replacement replacements[] = {
#define LEAVING_FUNCTION(name) {#name, last_words_before_##name},
#include "leaving_functions.def"
    };
    imports_replace(replacements, ARRAY_LENGTH(replacements));
}
