/* Reads an ONNX tensor: from raw bytes, from a list of numbers, or from a file beside the model. */
#include "core/os/file.h"
#include "formats/paths.h"
#include "onnx/format/file.h"
#include "onnx/format/schema.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#define BAD(...) WH_FAIL(WHET_BAD_FILE, __VA_ARGS__)

static bool is_float(int type)
{
    return wh_onnx_held_type(type) == WH_ONNX_FLOAT || type == WH_ONNX_BFLOAT16;
}

static size_t stored_size(int type)
{
    return type == WH_ONNX_BFLOAT16 ? 2 : wh_onnx_type_size(type);
}

/* Sets an element from the low bits of a number. */
static void set_element(wh_blob *blob, size_t index, int type, uint64_t bits)
{
    if (is_float(type)) {
        whet_dtype stored = type == WH_ONNX_FLOAT     ? WHET_F32
                            : type == WH_ONNX_DOUBLE  ? WHET_F64
                            : type == WH_ONNX_FLOAT16 ? WHET_F16
                                                      : WHET_BF16;
        union {
            uint64_t bits;
            double wide;
            float single;
            uint16_t half;
        } element = {bits};
        wh_load_floats((float *)blob->data + index, &element, stored, 0, 1, 1);
        return;
    }
    uint64_t sign = (uint64_t)1 << (8 * stored_size(type) - 1);
    bool is_signed = type == WH_ONNX_INT8 || type == WH_ONNX_INT16 || type == WH_ONNX_INT32;
    bits &= sign | (sign - 1);
    ((int64_t *)blob->data)[index] = (int64_t)(is_signed ? (bits ^ sign) - sign : bits);
}

static whet_status create_blob(wh_onnx_value *value)
{
    value->blob = wh_blob_create(is_float(value->type) ? WHET_F32 : WHET_I64, &value->shape);
    return value->blob ? WHET_OK : WHET_OUT_OF_MEMORY;
}

static whet_status check_count(const wh_onnx_value *value, size_t found, size_t unit,
                               const char *units)
{
    size_t needed = (size_t)wh_shape_count(&value->shape) * unit;
    return found == needed ? WHET_OK
                           : BAD("it has %zu %s, and its shape %s needs %zu", found, units,
                                 wh_show(&value->shape).text, needed);
}

static whet_status from_raw(wh_onnx_value *value, const uint8_t *bytes, size_t size)
{
    size_t unit = stored_size(value->type);
    WH_TRY(check_count(value, size, unit, "bytes"));
    WH_TRY(create_blob(value));
    if (value->type == WH_ONNX_FLOAT) {
        memcpy(value->blob->data, bytes, size);
        return WHET_OK;
    }
    for (size_t i = 0; i < size / unit; i++) {
        uint64_t bits = 0;
        memcpy(&bits, bytes + i * unit, unit);
        set_element(value->blob, i, value->type, bits);
    }
    return WHET_OK;
}

/* The field that lists numbers of this type, and their width there: 0 for varints. */
static int list_field(int type, int *width)
{
    *width = type == WH_ONNX_FLOAT ? 4 : type == WH_ONNX_DOUBLE ? 8 : 0;
    return type == WH_ONNX_FLOAT                              ? TENSOR_FLOATS
           : type == WH_ONNX_DOUBLE                           ? TENSOR_DOUBLES
           : type == WH_ONNX_INT64                            ? TENSOR_INT64S
           : type == WH_ONNX_UINT32 || type == WH_ONNX_UINT64 ? TENSOR_UINT64S
                                                              : TENSOR_INT32S;
}

static whet_status from_list(wh_onnx_value *value, wh_message tensor)
{
    int type = value->type;
    int width;
    int field = list_field(type, &width);
    size_t count = wh_wire_numbers(tensor, field, width, NULL);
    WH_TRY(check_count(value, count, 1, "numbers"));
    WH_TRY(create_blob(value));
    uint64_t *numbers;
    WH_NEW(numbers, count + 1);
    wh_wire_numbers(tensor, field, width, numbers);
    for (size_t i = 0; i < count; i++)
        set_element(value->blob, i, type, numbers[i]);
    free(numbers);
    return WHET_OK;
}

/* Judges contents by their size, whether a skim has left them out or not. */
static whet_status check_size(const wh_onnx_value *value, wh_message tensor)
{
    enum { LONGEST_VARINT = 10 };
    int width;
    int listed = list_field(value->type, &width);
    bool is_raw = false;
    size_t raw_size = 0;
    size_t skipped = 0;
    wh_message rest = tensor;
    for (wh_field field; wh_wire_step(&rest, &field);) {
        if (field.number == TENSOR_RAW || field.number == WH_ONNX_SKIPPED + TENSOR_RAW) {
            is_raw = true;
            raw_size = field.number == TENSOR_RAW ? wh_message_size(field.bytes) : field.bits;
        } else if (field.number == WH_ONNX_SKIPPED + listed) {
            skipped += field.bits;
        }
    }
    if (is_raw)
        return check_count(value, raw_size, stored_size(value->type), "bytes");
    size_t count = wh_wire_numbers(tensor, listed, width, NULL);
    if (width || !skipped)
        return check_count(value, count + skipped / (size_t)WH_MAX(width, 1), 1, "numbers");
    size_t needed = (size_t)wh_shape_count(&value->shape);
    return count + skipped >= needed && count + skipped / LONGEST_VARINT <= needed
               ? WHET_OK
               : BAD("it has %zu bytes of numbers, and its shape %s needs %zu numbers", skipped,
                     wh_show(&value->shape).text, needed);
}

/* ---- External data ---- */

/* Leaves `text` empty if there is no such entry. False if it does not fit. */
static bool read_entry(wh_message tensor, const char *key, char *text, size_t size)
{
    *text = '\0';
    for (wh_field entry; wh_wire_next(&tensor, TENSOR_EXTERNAL, &entry);) {
        wh_message name = wh_wire_find(entry.bytes, ENTRY_KEY).bytes;
        wh_message setting = wh_wire_find(entry.bytes, ENTRY_VALUE).bytes;
        if (wh_message_size(name) != strlen(key) || memcmp(name.at, key, strlen(key)) != 0)
            continue;
        if (wh_message_size(setting) >= size)
            return false;
        memcpy(text, setting.at, wh_message_size(setting));
        text[wh_message_size(setting)] = '\0';
    }
    return true;
}

static whet_status read_size(wh_message tensor, const char *key, size_t *size)
{
    char text[19];
    if (!read_entry(tensor, key, text, sizeof text) || text[strspn(text, "0123456789")])
        return BAD("the %s of its external data is not a number of bytes", key);
    if (*text)
        *size = strtoull(text, NULL, 10);
    return WHET_OK;
}

/* Whether a file is under a directory, given as the first `length` characters of `root`. */
static bool is_inside(const char *path, const char *root, size_t length)
{
    return strncmp(path, root, length) == 0 && path[length] == '/';
}

/* The hub's cache keeps each file in a folder "blobs" above the snapshot, which links to it. */
static bool is_hub_blob(const char *path, const char *root)
{
    for (const char *at = path; (at = strstr(at, "/blobs/")); at++)
        if (is_inside(root, path, (size_t)(at - path)))
            return true;
    return false;
}

/* Links are followed first, so that none makes weights of some other file of the user's. */
static whet_status locate(wh_message tensor, const char *directory, char *path)
{
    char location[PATH_MAX];
    char root[PATH_MAX];
    char joined[2 * PATH_MAX];
    if (!read_entry(tensor, "location", location, sizeof location) || !*location)
        return BAD("its external data has no usable location");
    if (!directory)
        return WH_FAIL(WHET_UNSUPPORTED,
                       "its data is in the file '%s', so the model must be opened by its path",
                       location);
    snprintf(joined, sizeof joined, "%s/%s", directory, location);
    bool leaves = wh_leaves_directory(location);
    if (!leaves && (!wh_resolve_path(directory, root) || !wh_resolve_path(joined, path)))
        return WH_FAIL(WHET_IO_ERROR, "cannot open its external data %s: %s", joined,
                       strerror(errno));
    size_t length = leaves || strcmp(root, "/") == 0 ? 0 : strlen(root);
    if (leaves || !(is_inside(path, root, length) || is_hub_blob(path, root)))
        return BAD("its external data '%s' lies outside the model's directory; copy it there",
                   location);
    return WHET_OK;
}

static whet_status from_input(wh_onnx_value *value, const wh_input *input, size_t offset,
                              size_t size)
{
    uint8_t *bytes = wh_allocate_aligned(size + 1);
    whet_status status = bytes ? wh_input_read(input, offset, bytes, size) : WHET_OUT_OF_MEMORY;
    if (status == WHET_OK)
        status = from_raw(value, bytes, size);
    free(bytes);
    return status;
}

static whet_status from_file(wh_onnx_value *value, wh_message tensor,
                             const wh_onnx_elsewhere *elsewhere)
{
    char path[PATH_MAX];
    size_t offset = 0;
    size_t size = (size_t)wh_shape_count(&value->shape) * stored_size(value->type);
    WH_TRY(locate(tensor, elsewhere->directory, path));
    WH_TRY(read_size(tensor, "offset", &offset));
    WH_TRY(read_size(tensor, "length", &size));
    WH_TRY(check_count(value, size, stored_size(value->type), "bytes"));
    WH_TRY(wh_note_file(elsewhere->files, path));
    wh_input input;
    whet_status status = wh_in_context(wh_input_open(&input, path, SIZE_MAX), "its external data");
    if (status == WHET_OK && offset + size > input.size)
        status = BAD("its external data ends at byte %zu, and %s has only %zu", offset + size, path,
                     input.size);
    if (status == WHET_OK && !elsewhere->stand_in)
        status = from_input(value, &input, offset, size);
    wh_input_close(&input);
    return status;
}

static whet_status read_shape(wh_shape *shape, wh_message tensor)
{
    uint64_t dims[WHET_MAX_RANK];
    if (wh_wire_numbers(tensor, TENSOR_DIMS, 0, NULL) > WHET_MAX_RANK)
        return WH_FAIL(WHET_UNSUPPORTED, "it has more than %d axes", WHET_MAX_RANK);
    shape->rank = (int)wh_wire_numbers(tensor, TENSOR_DIMS, 0, dims);
    double bound = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        shape->dim[axis] = (int64_t)dims[axis];
        bound *= (double)WH_MAX(dims[axis], 1);
    }
    return bound <= WH_MAX_ELEMENTS
               ? WHET_OK
               : BAD("its shape %s is negative, or over the limit of %d elements",
                     wh_show(shape).text, WH_MAX_ELEMENTS);
}

static whet_status read_contents(wh_onnx_value *value, wh_message tensor,
                                 const wh_onnx_elsewhere *elsewhere)
{
    value->type = (int)WH_MIN(wh_wire_find(tensor, TENSOR_TYPE).bits, INT_MAX);
    if (stored_size(value->type) == 0)
        return WH_FAIL(WHET_UNSUPPORTED, "its type is %s, which whet does not support",
                       wh_onnx_type_name(value->type));
    WH_TRY(read_shape(&value->shape, tensor));
    const wh_named_blob *given =
        elsewhere->weights ? wh_blob_list_find(elsewhere->weights, value->name) : NULL;
    if (given && (!is_float(value->type) || given->blob->dtype != WHET_F32 ||
                  !wh_shape_equal(&given->blob->shape, &value->shape)))
        return BAD("the weights give it as %s %s, and the graph needs %s %s",
                   wh_dtype_name(given->blob->dtype), wh_show(&given->blob->shape).text,
                   wh_onnx_type_name(value->type), wh_show(&value->shape).text);
    if (given) {
        value->blob = wh_blob_retain(given->blob);
        return WHET_OK;
    }
    if (wh_wire_find(tensor, TENSOR_LOCATION).bits == 1)
        return from_file(value, tensor, elsewhere);
    if (elsewhere->stand_in)
        return check_size(value, tensor);
    wh_field raw = wh_wire_find(tensor, TENSOR_RAW);
    return raw.number ? from_raw(value, raw.bytes.at, wh_message_size(raw.bytes))
                      : from_list(value, tensor);
}

whet_status wh_onnx_read_tensor(wh_onnx_value *value, wh_message tensor,
                                const wh_onnx_elsewhere *elsewhere)
{
    whet_status status = read_contents(value, tensor, elsewhere);
    if (status != WHET_OK)
        return WH_FAIL(status, "the tensor '%s': %s", value->name, whet_last_error());
    if (!value->blob)
        value->blob = wh_blob_retain(elsewhere->stand_in);
    value->type = is_float(value->type) ? WH_ONNX_FLOAT : value->type;
    return WHET_OK;
}
