/* Opening models that come from ONNX. */
#ifndef WH_MODEL_IMPORTED_H
#define WH_MODEL_IMPORTED_H

#include "model/files/config.h"

struct wh_onnx;

/* What comes with the bytes of a graph. Any may be NULL. */
typedef struct wh_import_options {
    const char *directory;       /* external data must lie inside it */
    const wh_blob_list *weights; /* these stand in for the tensors of the same names */
    const wh_config *config;     /* without one, the graph's metadata is read */
    json_t *files;               /* where files of external data are noted */
    const char *head;            /* the node at which to end the graph */
} wh_import_options;

/* Refuses what is not a sound graph, without holding its weights in memory. */
whet_status wh_import_check(const void *bytes, size_t size);

/* Likewise for a file, which is then read. The caller frees `bytes`. */
whet_status wh_import_read(const char *path, const wh_import_options *options, char **bytes,
                           size_t *size);

/* The bytes of the graph that a checkpoint's config holds, for the caller to free. */
whet_status wh_outline_bytes(const json_t *text, char **bytes, size_t *size);

/* A model of an edited copy of this imported one's document. The task is the same, or none. */
whet_status wh_imported_like(whet_model **out, const whet_model *model, struct wh_onnx *document,
                             whet_task task);

whet_status wh_import(whet_model **out, const void *bytes, size_t size,
                      const wh_import_options *options);

#endif
