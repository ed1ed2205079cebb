/* The safetensors format: a little-endian 64-bit length, a JSON header of that length, then the
 * data. */
#ifndef WH_FORMATS_SAFETENSORS_H
#define WH_FORMATS_SAFETENSORS_H

#include "core/memory.h"
#include "core/os/file.h"
#include "core/tensor.h"

typedef struct wh_named_blob {
    char *name;
    wh_blob *blob;
} wh_named_blob;

typedef WH_LIST(wh_named_blob) wh_blob_list;

/* Copies the name and retains the blob. */
whet_status wh_blob_list_add(wh_blob_list *list, const char *name, wh_blob *blob);
wh_named_blob *wh_blob_list_find(const wh_blob_list *list, const char *name);
void wh_blob_list_release(wh_blob_list *list);

/* Takes out the tensors whose names are chosen. They go to `to`, or are released if that is NULL or
 * has no room. */
void wh_blob_list_move(wh_blob_list *from, wh_blob_list *to, bool (*chosen)(const char *name));

enum { WH_MAX_TENSORS = 1 << 14 }; /* in a model. A checkpoint holds more. */

/* Appends every tensor, in the header's order. Floating-point ones become f32. `note` is the text
 * under "whet" in the metadata: NULL if there is none, and for the reader to free. */
whet_status wh_safetensors_read(wh_blob_list *tensors, char **note, const void *bytes, size_t size);
/* A wh_start_check. */
whet_status wh_safetensors_check(const void *start, size_t size);
whet_status wh_safetensors_write(wh_output *output, const wh_blob_list *tensors, const char *note);

#endif
