/* Shared libraries that are loaded at run time. All inline, since the modules use them too. */
#ifndef WH_CORE_OS_LIBRARY_H
#define WH_CORE_OS_LIBRARY_H

#include <dlfcn.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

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

/* A library's functions are listed as X(prefix, name). With these for X, the list gives the members
 * of a struct of pointers, and the names to fill them from. */
#define WH_FUNCTION_POINTER(prefix, name) __typeof__(prefix##name) *(name);
#define WH_FUNCTION_NAME(prefix, name) #prefix #name "\0"

#define WH_QUOTED(text) #text
#define WH_LIBRARY_FILE(name, version) "lib" name ".so." WH_QUOTED(version)

/* Why a library could not be used. It is empty if it can. */
typedef struct wh_library_fault {
    char text[240];
} wh_library_fault;

/* Loads a library, and fills a struct of pointers. A fully static program loads none, since the
 * library would bring a second C library, whose threads do not work. */
static inline wh_library_fault wh_library_bind(const char *file, const char *names, void *pointers)
{
    wh_library_fault fault = {"a static program loads no libraries"};
    if (!*wh_library_path(names))
        return fault;
    void *library = wh_library_open(file);
    for (; library && *names; names += strlen(names) + 1) {
        void *function = wh_library_symbol(library, names);
        if (!function)
            break;
        memcpy(pointers, (void *)&function, sizeof function);
        pointers = (char *)pointers + sizeof function;
    }
    const char *error = *names ? wh_library_error() : "";
    snprintf(fault.text, sizeof fault.text, "%s", error ? error : file);
    return fault;
}

#endif
