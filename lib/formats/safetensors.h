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

/* The same for any test, and it fails if `to` had no room. */
typedef bool (*wh_tensor_test)(const void *user, const wh_named_blob *tensor);
whet_status wh_blob_list_take(wh_blob_list *from, wh_blob_list *to, wh_tensor_test chosen,
                              const void *user);

/* Takes the name. NULL stands for an allocation that failed. */
whet_status wh_rename_tensor(wh_named_blob *tensor, char *name);

enum { WH_MAX_TENSORS = 1 << 14 }; /* in a model. A checkpoint holds more. */

/* Appends every tensor, in the header's order. Floating-point ones become f32. `note` is the text
 * under "whet" in the metadata: NULL if there is none, and for the reader to free. */
whet_status wh_safetensors_read(wh_blob_list *tensors, char **note, const void *bytes, size_t size);
/* The same from a file, whose header is judged before the rest is read. */
whet_status wh_safetensors_read_file(wh_blob_list *tensors, char **note, const char *path);
whet_status wh_safetensors_write(wh_output *output, const wh_blob_list *tensors, const char *note);

#endif
