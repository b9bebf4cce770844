/* The dynamic tables of a library that the loader has mapped. */
#ifndef CUPATCH_LOADED_ELF_H
#define CUPATCH_LOADED_ELF_H

#include <elf.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct loaded_elf {
    uintptr_t base;
    const Elf64_Dyn *dynamic;
    const char *strings;
    Elf64_Sym *symbols;
};

/* False for an object without symbols. */
bool loaded_elf_init(struct loaded_elf *elf, uintptr_t base, const Elf64_Dyn *dynamic);

/* A tag's value, or zero. */
uint64_t loaded_elf_tag(const struct loaded_elf *elf, int64_t tag);

/* The table that a tag points at, or NULL. */
void *loaded_elf_table(const struct loaded_elf *elf, int64_t tag);

size_t loaded_elf_symbol_count(const struct loaded_elf *elf);

/* The address of a symbol that the object defines, or NULL. */
void *loaded_elf_find(const struct loaded_elf *elf, const char *name);

/* The path that the library with this code was loaded by, or NULL. Before glibc 2.34, dladdr
 * crashes in an auditor that is starting. */
const char *loaded_elf_own_path(void);

#endif
