/* Where the loader would look for a library, short of a program's RPATH and the default folders. */
#ifndef CUPATCH_LOADER_SEARCH_H
#define CUPATCH_LOADER_SEARCH_H

#include <limits.h>
#include <stdbool.h>

/* The first file of this name that is wanted: in `library_path`, which may be NULL, or else in the
 * loader's cache. `found` has its links resolved. */
bool loader_search(const char *name, const char *library_path, bool (*is_wanted)(const char *path),
                   char found[PATH_MAX]);

#endif
