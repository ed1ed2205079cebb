/* ONNX documents to and from bytes. */
#ifndef WH_ONNX_FILE_H
#define WH_ONNX_FILE_H

#include "formats/safetensors.h"
#include "onnx/document.h"
#include "onnx/wire.h"

/* Where tensors are that the bytes do not hold. Any may be NULL. */
typedef struct wh_onnx_elsewhere {
    const char *directory;       /* external data must lie inside it */
    const wh_blob_list *weights; /* these stand in for the tensors of the same names */
    wh_blob *stand_in; /* for every other tensor, whose size is then checked and no more */
} wh_onnx_elsewhere;

/* The caller releases the document, even after a failure. */
whet_status wh_onnx_read(wh_onnx **out, const void *bytes, size_t size,
                         const wh_onnx_elsewhere *elsewhere);

/* These find what wh_onnx_read would refuse, at no cost for the weights. The second is in skim.c.
 */
whet_status wh_onnx_check_bytes(const void *bytes, size_t size, wh_onnx_elsewhere elsewhere);
whet_status wh_onnx_check_file(const char *path, wh_onnx_elsewhere elsewhere);

#define WH_ONNX_DAMAGED "it is not an ONNX model, or is damaged or cut short"

/* Where a skim leaves a field out, it puts the size under the field's number plus this. */
enum { WH_ONNX_SKIPPED = 1 << 28, WH_ONNX_MAX_FILE = INT32_MAX };

/* Without weights, their names and shapes alone are written. */
whet_status wh_onnx_write(wh_wire_writer *writer, const wh_onnx *document, bool with_weights);

/* In read_tensor.c: reads a TensorProto into a value, whose name is set. */
whet_status wh_onnx_read_tensor(wh_onnx_value *value, wh_message tensor,
                                const wh_onnx_elsewhere *elsewhere);

/* The type as which whet holds one. */
static inline int wh_onnx_held_type(int type)
{
    return type == WH_ONNX_FLOAT16 || type == WH_ONNX_DOUBLE ? WH_ONNX_FLOAT : type;
}

#endif
