/* Modules: the parts of whet that are loaded only when they are used. */
#ifndef WH_RUNTIME_MODULE_H
#define WH_RUNTIME_MODULE_H

#include "runtime/peers.h"

typedef struct wh_module {
    const char *title;
    const char *file;
    const char *entry;  /* its table, whose first field is the module's WH_BUILD_ID */
    const char *driver; /* a library to look for first, or NULL */
    /* For messages. */
    const char *no_driver;
    const char *if_missing;
    const char *if_unfit; /* it is there, but does not load */
} wh_module;

/* Without a directory, it is looked for beside the library, and then where it is installed. */
whet_status wh_load_module(const wh_module *module, const char *directory, const void **table);
whet_status wh_load_mpi(const char *directory, const wh_mpi_module **table);

#endif
