/* NumPy's .npy files: a magic string, a version, a length, a Python dict of that length, the data.
 */
#include "core/memory.h"
#include "core/os/file.h"
#include "core/tensor.h"

#include <inttypes.h>

#define MAGIC "\x93NUMPY"
#define BAD(...) WH_FAIL(WHET_BAD_FILE, __VA_ARGS__)

enum { MAGIC_SIZE = 6, MAX_HEADER_SIZE = 4096 };

static const char *const type_codes[WH_DTYPE_COUNT] = {"<f4", "<f2", NULL,  "<i4",
                                                       "<i8", "|u1", "<u2", "<f8"};

/* The text after "'key':" and any spaces, or "". */
static const char *field(const char *header, const char *key)
{
    const char *found = strstr(header, key);
    return found ? found + strlen(key) + strspn(found + strlen(key), "': ") : "";
}

static whet_status parse_header(const char *header, whet_tensor *tensor, bool *column_major)
{
    const char *code = field(header, "'descr");
    /* A truth value is a byte of 0 or 1. */
    if (strncmp(code, "|b1", 3) == 0)
        code = type_codes[WHET_U8];
    size_t dtype = 0;
    while (dtype < WH_DTYPE_COUNT &&
           !(type_codes[dtype] && strncmp(code, type_codes[dtype], 3) == 0))
        dtype++;
    if (dtype == WH_DTYPE_COUNT)
        return WH_FAIL(WHET_UNSUPPORTED,
                       "its type is '%.3s'; save it as little-endian float16, float32, float64, "
                       "int32, int64, uint8 or uint16",
                       code);
    tensor->dtype = (whet_dtype)dtype;
    *column_major = *field(header, "'fortran_order") == 'T';
    const char *at = field(header, "'shape");
    if (*at++ != '(')
        return BAD("its header has no shape");
    while (*at != ')') {
        char *end;
        long long size = strtoll(at, &end, 10);
        if (end == at || tensor->rank == WHET_MAX_RANK)
            return BAD("its shape is not a list of at most %d sizes", WHET_MAX_RANK);
        tensor->shape[tensor->rank++] = size;
        at = end + strspn(end, "L, ");
    }
    return wh_tensor_validate(tensor, "it") == WHET_OK ? WHET_OK : WHET_BAD_FILE;
}

static void copy_from_column_major(char *to, const char *from, const wh_shape *shape,
                                   size_t element)
{
    int64_t strides[WHET_MAX_RANK];
    for (int axis = 0; axis < shape->rank; axis++)
        strides[axis] = wh_shape_span(shape, 0, axis);
    for (int64_t i = 0, count = wh_shape_count(shape); i < count; i++)
        memcpy(to + (size_t)i * element,
               from + (size_t)wh_strided_offset(shape, strides, i) * element, element);
}

/* With `out` NULL, it looks only at the header. */
static whet_status parse(whet_tensor **out, const char *bytes, size_t size)
{
    if (size < MAGIC_SIZE + 6 || memcmp(bytes, MAGIC, MAGIC_SIZE) != 0)
        return BAD("this is not a .npy file");
    uint32_t length = 0;
    size_t length_size = bytes[MAGIC_SIZE] == 1 ? 2 : 4;
    size_t start = MAGIC_SIZE + 2 + length_size;
    memcpy(&length, bytes + MAGIC_SIZE + 2, length_size);
    if (length > MAX_HEADER_SIZE || length > size - start)
        return BAD("its header is cut short, or over the limit of %d bytes", MAX_HEADER_SIZE);
    char header[MAX_HEADER_SIZE + 1] = "";
    memcpy(header, bytes + start, length);
    whet_tensor tensor = {.layout = WHET_LAYOUT_PLAIN};
    bool column_major;
    WH_TRY(parse_header(header, &tensor, &column_major));
    wh_shape shape = wh_tensor_shape(&tensor);
    size_t needed = wh_bytes(tensor.dtype, &shape);
    if (needed > size - start - length)
        return BAD("it is cut short: shape %s needs %zu bytes, and %zu follow the header",
                   wh_show(&shape).text, needed, size - start - length);
    if (!out)
        return WHET_OK;
    *out = wh_allocate_aligned(wh_align(sizeof tensor) + needed);
    if (!*out)
        return WHET_OUT_OF_MEMORY;
    char *data = (char *)*out + wh_align(sizeof tensor);
    if (column_major)
        copy_from_column_major(data, bytes + start + length, &shape, wh_dtype_size(tensor.dtype));
    else
        memcpy(data, bytes + start + length, needed);
    tensor.data = data;
    **out = tensor;
    return WHET_OK;
}

static whet_status check_start(const void *start, size_t size)
{
    return parse(NULL, start, size);
}

whet_status whet_tensor_load(whet_tensor **out, const char *path)
{
    WH_CLEAR_OUT(out);
    WH_NOT_NULL(path);
    char *bytes;
    size_t size;
    WH_TRY(wh_file_read_checked(path, (size_t)WH_MAX_ELEMENTS * sizeof(double), check_start, &bytes,
                                &size));
    whet_status status = wh_in_context(parse(out, bytes, size), path);
    free(bytes);
    return status;
}

void whet_tensor_free(whet_tensor *tensor)
{
    free(tensor);
}

whet_status whet_tensor_save(const whet_tensor *tensor, const char *path)
{
    WH_NOT_NULL(tensor);
    WH_NOT_NULL(tensor->data);
    WH_NOT_NULL(path);
    /* A suppression that keeps nothing gives an empty tensor. */
    whet_tensor filled = *tensor;
    for (int axis = 0; axis < WHET_MAX_RANK; axis++)
        filled.shape[axis] += filled.shape[axis] == 0;
    WH_TRY(wh_tensor_validate(&filled, "the tensor"));
    WH_REQUIRE(tensor->memory == WHET_MEMORY_HOST &&
                   wh_tensor_layout(tensor) == WHET_LAYOUT_PLAIN && type_codes[tensor->dtype],
               "a .npy file takes a plain host tensor of any type but bf16");
    /* The longest dict fits with room to spare, and NumPy wants the data at a multiple of 64. */
    char header[256] = MAGIC "\1\0\xf6\0";
    size_t used = MAGIC_SIZE + 4;
    used += (size_t)snprintf(header + used, sizeof header - used,
                             "{'descr': '%s', 'fortran_order': False, 'shape': (",
                             type_codes[tensor->dtype]);
    for (int axis = 0; axis < tensor->rank; axis++)
        used += (size_t)snprintf(header + used, sizeof header - used, "%" PRId64 ",",
                                 tensor->shape[axis]);
    used += (size_t)snprintf(header + used, sizeof header - used, ")}");
    memset(header + used, ' ', sizeof header - used);
    header[sizeof header - 1] = '\n';
    wh_shape shape = wh_tensor_shape(tensor);
    return wh_file_write(path, header, sizeof header, tensor->data,
                         wh_bytes(tensor->dtype, &shape));
}
