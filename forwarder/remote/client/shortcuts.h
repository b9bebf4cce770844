/* The shortcuts, of which a user can choose some in CUPATCH_SHORTCUTS.
 *
 * Each one rests on claims about the driver, whose cases the GPU suite runs. With a name for each,
 * a wrong result can be traced to one of them.
 */
#ifndef CUPATCH_SHORTCUTS_H
#define CUPATCH_SHORTCUTS_H

enum shortcut {
    SHORTCUT_CALLS = 1 << 0,
    SHORTCUT_HANDLES = 1 << 1,
    SHORTCUT_PINNED = 1 << 2,
    SHORTCUT_MANAGED = 1 << 3,
    SHORTCUT_MODULES = 1 << 4,
    SHORTCUT_NVRTC = 1 << 5,
};

/* The bits of those that the variable names, or all if it is empty. Warns of any other word. */
unsigned int shortcuts_asked_for(void);

#endif
