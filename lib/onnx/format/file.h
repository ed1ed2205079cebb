/* ONNX documents to and from bytes. */
#ifndef WH_ONNX_FILE_H
#define WH_ONNX_FILE_H

#include "formats/safetensors.h"
#include "onnx/document.h"
#include "onnx/format/wire.h"

/* Where tensors are that the bytes do not hold. Any may be NULL. */
typedef struct wh_onnx_elsewhere {
    const char *directory;       /* external data must lie inside it */
    const wh_blob_list *weights; /* these stand in for the tensors of the same names */
    json_t *files;               /* where files of external data are noted, by wh_note_file */
    wh_blob *stand_in; /* for every other tensor, whose size is then checked and no more */
} wh_onnx_elsewhere;

/* The caller releases the document, even after a failure. */
whet_status wh_onnx_read(wh_onnx **out, const void *bytes, size_t size,
                         const wh_onnx_elsewhere *elsewhere);

/* These find what wh_onnx_read would refuse, without holding the weights in memory. */
whet_status wh_onnx_check_bytes(const void *bytes, size_t size, wh_onnx_elsewhere elsewhere);
whet_status wh_onnx_check_file(const char *path, wh_onnx_elsewhere elsewhere);

#define WH_ONNX_DAMAGED "it is not an ONNX model, or is damaged or cut short"

/* wh_onnx_check_file reads a copy of the file without its weights. In place of each field that it
 * leaves out, the copy has the field's size, under the field's number plus WH_ONNX_SKIPPED. */
enum { WH_ONNX_SKIPPED = 1 << 28, WH_ONNX_MAX_FILE = INT32_MAX };

/* Without weights, their names and shapes alone are written. */
whet_status wh_onnx_write(wh_wire_writer *writer, const wh_onnx *document, bool with_weights);

/* Reads a TensorProto into a value, whose name is set. */
whet_status wh_onnx_read_tensor(wh_onnx_value *value, wh_message tensor,
                                const wh_onnx_elsewhere *elsewhere);

/* whet holds every floating-point type as f32. */
static inline int wh_onnx_held_type(int type)
{
    return type == WH_ONNX_FLOAT16 || type == WH_ONNX_DOUBLE ? WH_ONNX_FLOAT : type;
}

#endif
