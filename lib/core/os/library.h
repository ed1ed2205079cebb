/* Shared libraries that are loaded at run time. All inline, since the modules use them too. */
#ifndef WH_CORE_OS_LIBRARY_H
#define WH_CORE_OS_LIBRARY_H

#include <dlfcn.h>
#include <stdbool.h>
#include <stddef.h>

/* NULL on failure. A library is never unloaded: those of CUDA and MPI do not survive that. */
static inline void *wh_library_open(const char *name)
{
    return dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
}

/* Loads it, but looks up none of the functions that it needs. */
static inline bool wh_library_exists(const char *name)
{
    return dlopen(name, RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE) != NULL;
}

/* NULL if there is no such symbol, or if the library is NULL. */
static inline void *wh_library_symbol(void *library, const char *name)
{
    return library ? dlsym(library, name) : NULL;
}

/* Why this thread's last call above failed. */
static inline const char *wh_library_error(void)
{
    return dlerror();
}

/* The path of the library or program that an address lies in, or "". */
static inline const char *wh_library_path(const void *address)
{
    Dl_info library;
    return dladdr(address, &library) ? library.dli_fname : "";
}

#endif
