/* Tensor files that are damaged or unusual. The parity tests read and write ordinary ones. */
#include "formats/safetensors.h"
#include "support.h"

static whet_status read_tensors(wh_blob_list *tensors, const char *header, const void *data,
                                size_t size)
{
    char bytes[512];
    uint64_t length = strlen(header);
    memcpy(bytes, &length, sizeof length);
    memcpy(bytes + sizeof length, header, length + 1);
    memcpy(bytes + sizeof length + length, data, size);
    char *note;
    return wh_safetensors_read(tensors, &note, bytes, sizeof length + length + size);
}

#define ENTRY(name, dtype, shape, offsets) \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":" shape ",\"data_offsets\":" offsets "}"

static void halves_are_widened_to_f32(void **state)
{
    const uint16_t bits[] = {0x3c00, 0xc100, 0x0001, 0x3f80, 0xc020};
    wh_blob_list tensors = {0};
    OK(read_tensors(
        &tensors, "{" ENTRY("h", "F16", "[3]", "[0,6]") "," ENTRY("b", "BF16", "[2]", "[6,10]") "}",
        bits, sizeof bits));
    assert_memory_equal(wh_blob_list_find(&tensors, "h")->blob->data,
                        ((float[]){1, -2.5F, 0x1p-24F}), 12);
    assert_memory_equal(wh_blob_list_find(&tensors, "b")->blob->data, ((float[]){1, -2.5F}), 8);
    wh_blob_list_release(&tensors);
}

static void a_damaged_safetensors_file_names_its_fault(void **state)
{
    static const char *const rows[][2] = {
        {"{" ENTRY("w", "F32", "[3]", "[0,12]") "}", "tensor 'w': its data ends at byte 12 of 8"},
        {"{" ENTRY("w", "F32", "[1]", "[0,8]") "}", "do not span"},
        {"{" ENTRY("w", "F32", "[4294967296,4294967296]", "[0,0]") "}", "tensor 'w'"},
        {"{" ENTRY("w", "F32", "[-2]", "[8,0]") "}", "tensor 'w'"},
        {"{" ENTRY("a", "F32", "[2]", "[0,8]") "," ENTRY("b", "F32", "[2]", "[0,8]") "}",
         "overlaps"},
        {"{" ENTRY("a", "F32", "[1]", "[0,4]") "," ENTRY("a", "F32", "[1]", "[4,8]") "}",
         "duplicate"},
        {"{\"w\":3}", "needs a dtype"},
        {"{\"w\":", "not valid UTF-8 JSON"},
    };
    for (size_t i = 0; i < WH_COUNT(rows); i++) {
        wh_blob_list tensors = {0};
        FAILS(read_tensors(&tensors, rows[i][0], "12345678", 8), WHET_BAD_FILE, rows[i][1]);
        wh_blob_list_release(&tensors);
    }
}

static void files_mistaken_for_weights_are_recognised(void **state)
{
    static const char pointer[] = "version https://git-lfs.github.com/spec/v1\n";
    static const char archive[32] = "PK\3\4";
    whet_model *model;
    FAILS(whet_model_open_memory(&model, pointer, sizeof pointer, NULL, NULL), WHET_BAD_FILE,
          "git lfs pull");
    FAILS(whet_model_open_memory(&model, archive, sizeof archive, NULL, NULL), WHET_UNSUPPORTED,
          "pickle");
    FAILS(whet_model_open_memory(&model, "", 0, NULL, NULL), WHET_BAD_FILE, "not a safetensors");
}

static void every_shortened_npy_file_is_refused(void **state)
{
    const int32_t values[] = {1, 2, 3, 4, 5, 6};
    path name = scratch_path("x.npy");
    whet_tensor saved = wh_tensor_over(values, WHET_I32, &WH_SHAPE(2, 3));
    whet_tensor *loaded;
    char *bytes;
    size_t size;
    OK(whet_tensor_save(&saved, name.text));
    OK(whet_tensor_load(&loaded, name.text));
    CHECK(loaded->dtype == WHET_I32 && loaded->rank == 2 && loaded->shape[1] == 3);
    assert_memory_equal(loaded->data, values, sizeof values);
    whet_tensor_free(loaded);
    OK(wh_file_read(name.text, 1024, &bytes, &size));
    while (size-- > 0) {
        write_file(name.text, bytes, size);
        FAILS(whet_tensor_load(&loaded, name.text), WHET_BAD_FILE, name.text);
    }
    free(bytes);
}

TEST_MAIN(cmocka_unit_test(halves_are_widened_to_f32),
          cmocka_unit_test(a_damaged_safetensors_file_names_its_fault),
          cmocka_unit_test(files_mistaken_for_weights_are_recognised),
          cmocka_unit_test(every_shortened_npy_file_is_refused))
