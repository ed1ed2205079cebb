/* Reads and writes safetensors files. */
#include "formats/safetensors.h"

#include "core/json.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "tensor files are read without swapping bytes");

enum { MAX_HEADER_SIZE = 16 << 20 };
_Static_assert(sizeof(uint64_t) + MAX_HEADER_SIZE <= WH_FILE_START, "a start holds any header");

#define BAD(...) WH_FAIL(WHET_BAD_FILE, __VA_ARGS__)

static const char *const dtype_names[WH_DTYPE_COUNT] = {"F32", "F16", "BF16", "I32",
                                                        "I64", "U8",  "U16",  "F64"};

whet_status wh_blob_list_add(wh_blob_list *list, const char *name, wh_blob *blob)
{
    wh_named_blob entry = {wh_format("%s", name), blob};
    if (!entry.name || !WH_PUSH(*list, entry)) {
        free(entry.name);
        return WHET_OUT_OF_MEMORY;
    }
    wh_blob_retain(blob);
    return WHET_OK;
}

wh_named_blob *wh_blob_list_find(const wh_blob_list *list, const char *name)
{
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i].name, name) == 0)
            return &list->items[i];
    return NULL;
}

whet_status wh_rename_tensor(wh_named_blob *tensor, char *name)
{
    if (!name)
        return WHET_OUT_OF_MEMORY;
    free(tensor->name);
    tensor->name = name;
    return WHET_OK;
}

whet_status wh_blob_list_take(wh_blob_list *from, wh_blob_list *to, wh_tensor_test chosen,
                              const void *user)
{
    whet_status status = WHET_OK;
    size_t kept = 0;
    for (size_t i = 0; i < from->count; i++) {
        wh_named_blob tensor = from->items[i];
        if (!chosen(user, &tensor)) {
            from->items[kept++] = tensor;
        } else if (!to || !WH_PUSH(*to, tensor)) {
            status = to ? WHET_OUT_OF_MEMORY : status;
            free(tensor.name);
            wh_blob_release(tensor.blob);
        }
    }
    from->count = kept;
    return status;
}

typedef struct name_test {
    bool (*chosen)(const char *name);
} name_test;

static bool has_chosen_name(const void *test, const wh_named_blob *tensor)
{
    return ((const name_test *)test)->chosen(tensor->name);
}

void wh_blob_list_move(wh_blob_list *from, wh_blob_list *to, bool (*chosen)(const char *name))
{
    wh_blob_list_take(from, to, has_chosen_name, &(name_test){chosen});
}

void wh_blob_list_release(wh_blob_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        free(list->items[i].name);
        wh_blob_release(list->items[i].blob);
    }
    free(list->items);
    *list = (wh_blob_list){0};
}

/* Describes one entry of the header. `unclaimed` is how much data no entry has taken yet: entries
 * that overlapped could make a small file fill any amount of memory. */
static whet_status parse_entry(json_t *entry, const char *data, size_t size, size_t *unclaimed,
                               whet_tensor *tensor)
{
    const char *type;
    json_t *dims;
    json_int_t begin;
    json_int_t end;
    const char *complaint = "it needs a dtype, a shape and two data_offsets";
    WH_TRY(wh_json_unpack(entry, complaint, "{s:s, s:o, s:[II!]}", "dtype", &type, "shape", &dims,
                          "data_offsets", &begin, &end));
    if (!json_is_array(dims))
        return BAD("%s", complaint);
    /* No weight is a bool, but a training script's flags are. */
    const char *stored = strcmp(type, "BOOL") == 0 ? "U8" : type;
    size_t dtype = 0;
    while (dtype < WH_DTYPE_COUNT && strcmp(dtype_names[dtype], stored) != 0)
        dtype++;
    if (dtype == WH_DTYPE_COUNT)
        return WH_FAIL(WHET_UNSUPPORTED, "its type is %s; save the weights as F32, F16 or BF16",
                       type);
    *tensor = (whet_tensor){.dtype = (whet_dtype)dtype, .rank = (int)json_array_size(dims)};
    for (int axis = 0; axis < WH_MIN(tensor->rank, WHET_MAX_RANK); axis++)
        tensor->shape[axis] = json_integer_value(json_array_get(dims, (size_t)axis));
    if (wh_tensor_validate(tensor, "it") != WHET_OK)
        return WHET_BAD_FILE;
    wh_shape shape = wh_tensor_shape(tensor);
    size_t bytes = wh_bytes(tensor->dtype, &shape);
    if (begin < 0 || end < begin || (size_t)(end - begin) != bytes)
        return BAD("its offsets do not span the %zu bytes of %s %s", bytes, type,
                   wh_show(&shape).text);
    if ((size_t)end > size)
        return BAD("its data ends at byte %lld of %zu, so the file is cut short; download or copy "
                   "it again",
                   end, size);
    if (bytes > *unclaimed)
        return BAD("its data overlaps another tensor's");
    *unclaimed -= bytes;
    tensor->data = data + begin;
    return WHET_OK;
}

static whet_status add_tensor(wh_blob_list *tensors, const char *name, const whet_tensor *tensor)
{
    wh_shape shape = wh_tensor_shape(tensor);
    wh_blob *blob = wh_blob_create(wh_is_float(tensor->dtype) ? WHET_F32 : tensor->dtype, &shape);
    if (!blob)
        return WHET_OUT_OF_MEMORY;
    if (blob->dtype == tensor->dtype) {
        memcpy(blob->data, tensor->data, wh_bytes(blob->dtype, &shape));
    } else {
        /* Through an aligned block, since the format promises no alignment. */
        double block[512];
        int64_t count = wh_shape_count(&shape);
        size_t element = wh_dtype_size(tensor->dtype);
        for (int64_t done = 0; done < count; done += WH_COUNT(block)) {
            int64_t run = WH_MIN(count - done, (int64_t)WH_COUNT(block));
            memcpy(block, (const char *)tensor->data + (size_t)done * element,
                   (size_t)run * element);
            wh_load_floats((float *)blob->data + done, block, tensor->dtype, 0, 1, run);
        }
    }
    whet_status status = wh_blob_list_add(tensors, name, blob);
    wh_blob_release(blob);
    return status;
}

static whet_status read_entries(wh_blob_list *tensors, json_t *header, const char *data,
                                size_t size)
{
    const char *name;
    json_t *entry;
    size_t unclaimed = size;
    json_object_foreach (header, name, entry) {
        whet_tensor tensor;
        if (strcmp(name, "__metadata__") == 0)
            continue;
        whet_status status = parse_entry(entry, data, size, &unclaimed, &tensor);
        if (status != WHET_OK)
            return WH_FAIL(status, "tensor '%s': %s", name, whet_last_error());
        if (tensors)
            WH_TRY(add_tensor(tensors, name, &tensor));
    }
    return WHET_OK;
}

whet_status wh_safetensors_read(wh_blob_list *tensors, char **note, const void *bytes, size_t size)
{
    const char *text = bytes;
    uint64_t length;
    *note = NULL;
    if (size > 20 && memcmp(text, "version https://git-", 20) == 0)
        return BAD("this is a Git LFS pointer, not the weights; fetch them with 'git lfs pull'");
    if (size > 8 && text[8] != '{' &&
        (memcmp(text, "PK\3\4", 4) == 0 || memcmp(text, "\x80\2", 2) == 0))
        return WH_FAIL(WHET_UNSUPPORTED,
                       "this is a PyTorch pickle; save the weights as safetensors");
    if (size <= sizeof length || text[sizeof length] != '{')
        return BAD("this is not a safetensors file");
    memcpy(&length, text, sizeof length);
    if (length > MAX_HEADER_SIZE)
        return BAD("the header claims %llu bytes, over the limit of %d", (unsigned long long)length,
                   MAX_HEADER_SIZE);
    if (length > size - sizeof length)
        return BAD("the file is cut short inside its header; download or copy it again");
    json_t *header;
    WH_TRY(wh_json_parse(&header, text + sizeof length, length, "the header"));
    const json_t *metadata = json_object_get(header, "__metadata__");
    const char *own = json_string_value(json_object_get(metadata, "whet"));
    size_t count = json_object_size(header) - (metadata != NULL);
    whet_status status =
        !own && count > WH_MAX_TENSORS
            ? BAD("it holds %zu tensors; a model has from 1 to %d", count, WH_MAX_TENSORS)
            : read_entries(tensors, header, text + sizeof length + length,
                           size - sizeof length - length);
    if (status == WHET_OK && own) {
        *note = wh_format("%s", own);
        status = *note ? WHET_OK : WHET_OUT_OF_MEMORY;
    }
    json_decref(header);
    return status;
}

static whet_status check_start(const void *start, size_t size)
{
    char *note;
    whet_status status = wh_safetensors_read(NULL, &note, start, size);
    free(note);
    return status;
}

whet_status wh_safetensors_read_file(wh_blob_list *tensors, char **note, const char *path)
{
    char *bytes;
    size_t size;
    *note = NULL;
    WH_TRY(wh_file_read_checked(path, (size_t)1 << 36, check_start, &bytes, &size));
    whet_status status = wh_in_context(wh_safetensors_read(tensors, note, bytes, size), path);
    free(bytes);
    return status;
}

static char *header_text(const wh_blob_list *tensors, const char *note)
{
    /* transformers refuses a file that does not say which framework's order it has. */
    json_t *header = json_pack(note ? "{s:{s:s, s:s}}" : "{s:{s:s}}", "__metadata__", "format",
                               "pt", "whet", note);
    json_int_t offset = 0;
    bool complete = true;
    for (size_t i = 0; complete && i < tensors->count; i++) {
        const wh_blob *blob = tensors->items[i].blob;
        json_int_t end = offset + (json_int_t)wh_bytes(blob->dtype, &blob->shape);
        json_t *entry = json_pack("{s:s, s:o, s:[II]}", "dtype", dtype_names[blob->dtype], "shape",
                                  wh_json_shape(&blob->shape), "data_offsets", offset, end);
        complete = json_object_set_new(header, tensors->items[i].name, entry) == 0;
        offset = end;
    }
    char *text = complete ? wh_json_text(header, JSON_COMPACT) : NULL;
    json_decref(header);
    return text;
}

whet_status wh_safetensors_write(wh_output *output, const wh_blob_list *tensors, const char *note)
{
    char *header = header_text(tensors, note);
    if (!header)
        return WH_FAIL(WHET_OUT_OF_MEMORY, "the host ran out of memory for the header of %s",
                       output->path);
    size_t used = strlen(header);
    uint64_t length = (used + 7) / 8 * 8;
    whet_status status =
        length <= MAX_HEADER_SIZE
            ? wh_output_write(output, &length, sizeof length)
            : WH_FAIL(WHET_UNSUPPORTED, "the header of %s would be over the limit of %d bytes",
                      output->path, MAX_HEADER_SIZE);
    if (status == WHET_OK)
        status = wh_output_write(output, header, used);
    if (status == WHET_OK)
        status = wh_output_write(output, "       ", length - used);
    for (size_t i = 0; status == WHET_OK && i < tensors->count; i++) {
        const wh_blob *blob = tensors->items[i].blob;
        status = wh_output_write(output, blob->data, wh_bytes(blob->dtype, &blob->shape));
    }
    free(header);
    return status;
}
