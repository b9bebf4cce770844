/* Gives a tap the chance to write its output, however the program leaves, short of a signal. */
#ifndef CUPATCH_LAST_WORDS_H
#define CUPATCH_LAST_WORDS_H

enum last_words_moment {
    /* The client's destructor. In a namespace made by dlmopen, nothing comes after it. */
    LAST_WORDS_UNLOADING,
    /* After all destructors, or after the handlers of quick_exit. */
    LAST_WORDS_EXITING,
    /* Before _exit or exec, possibly in a signal handler. */
    LAST_WORDS_LEAVING,
};

/* Call from the client's constructor. */
void last_words_init(void (*speak)(enum last_words_moment));

/* Called from the assembly; returns its argument. */
void *last_words_say(void *resume);

#endif
