/* On aarch64, a function that passes on a large structure passes the address of a new copy. */
struct handle {
    long words[8];
};

static int take(int flags, struct handle handle)
{
    return flags + (int)handle.words[7];
}

static int take_two(struct handle a, struct handle b)
{
    return (int)(a.words[0] - b.words[0]);
}

static int fill(long *word)
{
    return (int)++*word;
}

#pragma GCC visibility push(hidden)
__typeof__(take) *slot_take __attribute__((used)) = take;
__typeof__(take_two) *slot_take_two __attribute__((used)) = take_two;
__typeof__(fill) *slot_fill __attribute__((used)) = fill;
#pragma GCC visibility pop

int cuInit(int flags, struct handle handle)
{
    return slot_take(flags, handle);
}

int cuTakesStructureFirst(struct handle a, struct handle b)
{
    return slot_take_two(a, b);
}

/* These are direct. */

int cuChangesStructure(int flags, struct handle handle)
{
    struct handle changed = handle;
    changed.words[3] = 1;
    return slot_take(flags, changed);
}

int cuSwapsStructures(struct handle a, struct handle b)
{
    return slot_take_two(b, a);
}

int cuCopiesWord(const long *word)
{
    long copy = *word;
    return slot_fill(&copy);
}
