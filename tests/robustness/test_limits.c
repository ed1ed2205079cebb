/* Files beyond the limits of docs/formats.md, or that only claim a huge size, are refused by name
 * and cheaply. Each is opened in a child process, whose time and peak memory are measured. */
#include "core/os/file.h"
#include "onnx/format/schema.h"
#include "onnx/format/wire.h"
#include "support.h"

#include <png.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <tiffio.h>
#include <unistd.h>

/* It needs stdio.h before it. */
#include <jpeglib.h>

/* Files that are padded have holes, so they take no room on the disk. */
enum { UNPADDED = 0, LARGE = 900 << 20, MOST_BYTES = 200000000 };

/* A sanitizer's own time and memory would be measured too. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
static const bool measures = false;
#else
static const bool measures = true;
#endif

/* The child ends after this, so nothing is freed. */
static whet_status open_by_name(const char *name)
{
    const char *ending = strrchr(name, '.');
    if (strcmp(ending, ".npy") == 0)
        return whet_tensor_load(&(whet_tensor *){NULL}, name);
    if (strcmp(ending, ".rec") == 0 || strcmp(ending, ".csv") == 0)
        return whet_dataset_open(&(whet_dataset *){NULL}, name, NULL);
    if (strcmp(ending, ".safetensors") == 0 || strcmp(ending, ".onnx") == 0)
        return whet_model_open(&(whet_model *){NULL}, name, NULL);
    return whet_image_load(&(whet_image *){NULL}, name);
}

static void expect_refusal(const char *name, const char *reason)
{
    path file = scratch_path("%s", name);
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        whet_status status = open_by_name(file.text);
        bool refused = (status == WHET_BAD_FILE || status == WHET_UNSUPPORTED) &&
                       strstr(whet_last_error(), reason);
        if (!refused)
            fprintf(stderr, "%s: %s\n", whet_status_name(status), whet_last_error());
        _exit(!refused);
    }
    int result;
    struct rusage usage;
    CHECK(child > 0 && wait4(child, &result, 0, &usage) == child);
    /* The processor's time, since the clock's depends on what else is running. */
    double seconds = (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
                     1e-6 * (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec);
    long bytes = 1024 * usage.ru_maxrss;
    printf("%5.2f s %4ld MB  %s: %s\n", seconds, bytes / 1000000, name, reason);
    if (result != 0 || (measures && (seconds >= 1 || bytes >= MOST_BYTES)))
        FAIL("%s was not refused with '%s' in a second and 200 MB", name, reason);
}

static void put(const char *name, const void *start, size_t size, off_t padded_size)
{
    write_file(scratch_path("%s", name).text, start, size);
    CHECK(padded_size == UNPADDED || truncate(scratch_path("%s", name).text, padded_size) == 0);
}

static void refuse(const char *name, const void *start, size_t size, off_t padded_size,
                   const char *reason)
{
    put(name, start, size, padded_size);
    expect_refusal(name, reason);
}

#define REFUSE(name, literal, padded_size, reason) \
    refuse(name, literal, sizeof(literal) - 1, padded_size, reason)

/* A JSON object whose one array repeats an item. The caller frees it. */
static char *repeated(const char *item, size_t count)
{
    char *text = malloc(count * strlen(item) + 16);
    CHECK(text);
    char *end = stpcpy(text, "{\"a\":[");
    while (count-- > 0)
        end = stpcpy(end, item);
    stpcpy(end, "0]}");
    return text;
}

/* Frees the header, so that the child does not start with it. */
static void refuse_header(char *header, off_t padded_size, const char *reason)
{
    uint64_t length = strlen(header);
    path file = scratch_path("x.safetensors");
    OK(wh_file_write(file.text, &length, sizeof length, header, length));
    free(header);
    CHECK(padded_size == UNPADDED || truncate(file.text, padded_size) == 0);
    expect_refusal("x.safetensors", reason);
}

static char *one_tensor(const char *shape, long long end)
{
    return wh_format("{\"w\":{\"dtype\":\"F32\",\"shape\":[%s],\"data_offsets\":[0,%lld]}}", shape,
                     end);
}

static void safetensors_files(void **state)
{
    REFUSE("x.safetensors", "\xff\xff\xff\xff\xff\xff\xff\x7f{}", UNPADDED, "the header claims");
    REFUSE("x.safetensors", "\1\0\0\1\0\0\0\0{}", LARGE, "over the limit of 16777216");
    REFUSE("x.safetensors", "PK\3\4", LARGE, "pickle");
    refuse_header(one_tensor("2147483647", 8589934588), UNPADDED, "cut short");
    refuse_header(one_tensor("2147483647", 8589934588), LARGE, "cut short");
    refuse_header(one_tensor("65536,32768", 8589934592), LARGE, "2147483647");
    refuse_header(one_tensor("1,1,1,1,1,1,1,1,1", 4), 1024, "rank 9");
    refuse_header(repeated("{},", 5000000), UNPADDED, "JSON keys and values");
    refuse_header(repeated("[", 2049), UNPADDED, "depth");

    char *header = calloc(16385, 64);
    CHECK(header);
    for (int i = 0, at = 0; i < 16385; i++)
        at += sprintf(header + at,
                      "%c\"%d\":{\"dtype\":\"U8\",\"shape\":[],\"data_offsets\":[0,1]}%s",
                      i ? ',' : '{', i, i == 16384 ? "}" : "");
    refuse_header(header, LARGE, "from 1 to 16384");
}

static void refuse_config(char *text, off_t padded_size, const char *reason)
{
    put("model/config.json", text, strlen(text), padded_size);
    free(text);
    expect_refusal("model/model.safetensors", reason);
}

static void configs(void **state)
{
    put("model/model.safetensors", "\2\0\0\0\0\0\0\0{}", 10, UNPADDED);
    refuse_config(strdup("{}"), (32 << 20) + 1, "over the limit of 33554432");
    refuse_config(repeated("{},", 10000000), UNPADDED, "JSON keys and values");
    refuse_config(repeated("\"\\\"\",", 1200000), UNPADDED, "JSON keys and values");
    /* The costliest that are still parsed. Commas inside a string do not count. */
    refuse_config(repeated("{},", 299990), UNPADDED, "holds 0 tensors");
    refuse_config(repeated("\"a,b,c\",", 1199990), UNPADDED, "holds 0 tensors");
    refuse_config(strdup("{\"num_classes\":1048577}"), UNPADDED, "from 0 to 1048576");
    refuse_config(strdup("{\"pretrained_cfg\":{\"input_size\":[3,16385,16385]}}"), UNPADDED,
                  "16384");
}

enum { FLOAT = 1, INT64 = 7 };

/* Ends the open messages, innermost first. */
static void refuse_onnx(wh_wire_writer *file, const size_t *begun, int count, const char *reason)
{
    while (count-- > 0)
        wh_wire_end(file, begun[count]);
    OK(file->failed);
    put("x.onnx", file->bytes, file->size, UNPADDED);
    free(file->bytes);
    *file = (wh_wire_writer){0};
    expect_refusal("x.onnx", reason);
}

static void put_initializer(wh_wire_writer *graph, int rank, int64_t side)
{
    size_t begun = wh_wire_begin(graph, GRAPH_INITIALIZER);
    wh_wire_put_text(graph, TENSOR_NAME, "w");
    wh_wire_put_integer(graph, TENSOR_TYPE, FLOAT);
    while (rank-- > 0)
        wh_wire_put_integer(graph, TENSOR_DIMS, side);
    wh_wire_end(graph, begun);
}

static void refuse_initializer(int rank, int64_t side, const char *reason)
{
    wh_wire_writer file = {0};
    size_t begun = wh_wire_begin(&file, MODEL_GRAPH);
    put_initializer(&file, rank, side);
    refuse_onnx(&file, &begun, 1, reason);
}

static void put_node(wh_wire_writer *file, const char *op, const char *input, const char *output)
{
    size_t node = wh_wire_begin(file, GRAPH_NODE);
    wh_wire_put_text(file, NODE_OP, op);
    wh_wire_put_text(file, NODE_INPUT, input);
    wh_wire_put_text(file, NODE_OUTPUT, output);
    wh_wire_end(file, node);
}

/* A few bytes that ask for one large constant after another, each within the limit. */
static void refuse_constants(void)
{
    wh_wire_writer file = {0};
    size_t begun[6] = {wh_wire_begin(&file, MODEL_OPSET)};
    wh_wire_put_integer(&file, OPSET_VERSION, 13);
    wh_wire_end(&file, begun[0]);
    begun[0] = wh_wire_begin(&file, MODEL_GRAPH);
    begun[1] = wh_wire_begin(&file, GRAPH_INITIALIZER);
    wh_wire_put_text(&file, TENSOR_NAME, "size");
    wh_wire_put_integer(&file, TENSOR_TYPE, INT64);
    wh_wire_put_integer(&file, TENSOR_DIMS, 1);
    wh_wire_put_integer(&file, TENSOR_INT64S, 1999999);
    wh_wire_end(&file, begun[1]);
    put_node(&file, "ConstantOfShape", "size", "a");
    for (int i = 'a'; i < 'z'; i++)
        put_node(&file, "Neg", (char[]){(char)i, 0}, (char[]){(char)(i + 1), 0});
    begun[1] = wh_wire_begin(&file, GRAPH_OUTPUT);
    wh_wire_put_text(&file, INFO_NAME, "z");
    wh_wire_end(&file, begun[1]);
    begun[1] = wh_wire_begin(&file, GRAPH_INPUT);
    wh_wire_put_text(&file, INFO_NAME, "input");
    begun[2] = wh_wire_begin(&file, INFO_TYPE);
    begun[3] = wh_wire_begin(&file, TYPE_TENSOR);
    wh_wire_put_integer(&file, TENSOR_TYPE_ELEMENT, FLOAT);
    begun[4] = wh_wire_begin(&file, TENSOR_TYPE_SHAPE);
    begun[5] = wh_wire_begin(&file, SHAPE_DIM);
    wh_wire_put_integer(&file, DIM_VALUE, 1);
    refuse_onnx(&file, begun, WH_COUNT(begun), "over the limit of 20000000 numbers");
}

static void put_too_many_nodes(wh_wire_writer *graph)
{
    for (int i = 0; i < 65537; i++)
        wh_wire_put_text(graph, GRAPH_NODE, "");
}

static void put_deep_graphs(wh_wire_writer *graph)
{
    enum { DEPTH = 100000, GRAPH_KIND = 5 };
    static size_t begun[3 * DEPTH];
    size_t count = 0;
    for (int i = 0; i < DEPTH; i++) {
        begun[count++] = wh_wire_begin(graph, GRAPH_NODE);
        wh_wire_put_text(graph, NODE_OP, "If");
        begun[count++] = wh_wire_begin(graph, NODE_ATTRIBUTE);
        wh_wire_put_integer(graph, ATTRIBUTE_KIND, GRAPH_KIND);
        begun[count++] = wh_wire_begin(graph, ATTRIBUTE_GRAPH);
    }
    while (count-- > 0)
        wh_wire_end(graph, begun[count]);
}

static void put_too_many_values(wh_wire_writer *graph)
{
    for (int i = 0; i < 262145; i++) {
        char name[16];
        snprintf(name, sizeof name, "%d", i);
        size_t begun = wh_wire_begin(graph, GRAPH_INITIALIZER);
        wh_wire_put_text(graph, TENSOR_NAME, name);
        wh_wire_put_integer(graph, TENSOR_TYPE, FLOAT);
        wh_wire_put_float(graph, TENSOR_FLOATS, 1);
        wh_wire_end(graph, begun);
    }
}

/* Opens a field of `size` bytes, with a length of five bytes. */
static void open_field(FILE *file, int number, size_t size)
{
    CHECK(fputc(number << 3 | 2, file) != EOF);
    for (int i = 0; i < 5; i++)
        CHECK(fputc((int)(size >> 7 * i & 0x7f) | (i < 4 ? 0x80 : 0), file) != EOF);
}

/* A graph that starts with a weight of LARGE bytes in one of a tensor's fields, and goes on with
 * `rest`, which is freed. */
static void refuse_after_weight(int type, int field, int64_t count, wh_wire_writer *rest,
                                const char *reason)
{
    enum { HEADER = 6 };
    wh_wire_writer weight = {0};
    wh_wire_put_text(&weight, TENSOR_NAME, "large");
    wh_wire_put_integer(&weight, TENSOR_TYPE, type);
    wh_wire_put_integer(&weight, TENSOR_DIMS, count);
    size_t size = weight.size + HEADER + LARGE;
    FILE *file = fopen(scratch_path("x.onnx").text, "wb");
    CHECK(file && !weight.failed && !rest->failed);
    open_field(file, MODEL_GRAPH, HEADER + size + rest->size);
    open_field(file, GRAPH_INITIALIZER, size);
    CHECK(fwrite(weight.bytes, weight.size, 1, file) == 1);
    open_field(file, field, LARGE);
    CHECK(fseek(file, LARGE - 1, SEEK_CUR) == 0 && fputc(0, file) != EOF);
    CHECK(!rest->size || fwrite(rest->bytes, rest->size, 1, file) == 1);
    CHECK(fclose(file) == 0);
    free(weight.bytes);
    free(rest->bytes);
    *rest = (wh_wire_writer){0};
    expect_refusal("x.onnx", reason);
}

static void onnx_faults_that_follow_large_weights(void **state)
{
    wh_wire_writer rest = {0};
    refuse_after_weight(FLOAT, TENSOR_RAW, INT32_MAX, &rest, "needs 8589934588");
    refuse_after_weight(FLOAT, TENSOR_FLOATS, INT32_MAX, &rest, "needs 2147483647");
    refuse_after_weight(INT64, TENSOR_INT64S, INT32_MAX, &rest, "needs 2147483647");
    put_too_many_nodes(&rest);
    refuse_after_weight(FLOAT, TENSOR_RAW, LARGE / 4, &rest, "over the limit of 65536 nodes");
    put_deep_graphs(&rest);
    refuse_after_weight(FLOAT, TENSOR_FLOATS, LARGE / 4, &rest, "nested over the limit of 8");
    put_too_many_values(&rest);
    refuse_after_weight(FLOAT, TENSOR_RAW, LARGE / 4, &rest, "over the limit of 262144 values");
    put_initializer(&rest, 9, 1);
    refuse_after_weight(INT64, TENSOR_INT64S, LARGE, &rest, "more than 8 axes");
    wh_wire_put_raw(&rest, "\x0a\x7f", 2);
    refuse_after_weight(FLOAT, TENSOR_RAW, LARGE / 4, &rest, "damaged");
    refuse_after_weight(FLOAT, TENSOR_NAME, 1, &rest, "over the limit of 50331648 bytes");
    for (int i = 0; i < 25 << 20; i++)
        wh_wire_put_text(&rest, GRAPH_NODE, "");
    refuse_after_weight(FLOAT, TENSOR_RAW, LARGE / 4, &rest, "over the limit of 50331648 bytes");

    size_t begun[2] = {wh_wire_begin(&rest, MODEL_GRAPH)};
    begun[1] = wh_wire_begin(&rest, GRAPH_INITIALIZER);
    wh_wire_put_text(&rest, TENSOR_NAME, "large");
    wh_wire_put_integer(&rest, TENSOR_TYPE, FLOAT);
    wh_wire_put_integer(&rest, TENSOR_DIMS, LARGE / 4);
    wh_wire_put_integer(&rest, TENSOR_LOCATION, 1);
    size_t entry = wh_wire_begin(&rest, TENSOR_EXTERNAL);
    wh_wire_put_text(&rest, ENTRY_KEY, "location");
    wh_wire_put_text(&rest, ENTRY_VALUE, "weights.bin");
    wh_wire_end(&rest, entry);
    wh_wire_end(&rest, begun[1]);
    put("weights.bin", "", 0, LARGE);
    put_initializer(&rest, 9, 1);
    refuse_onnx(&rest, begun, 1, "more than 8 axes");
}

static void onnx_files(void **state)
{
    REFUSE("x.onnx", "\x3a\xff\xff\xff\xff\x07", UNPADDED, "cut short");
    REFUSE("x.onnx", "\x3a\xff\xff\xff\xff\x07", LARGE, "cut short");
    REFUSE("x.onnx", "PK\3\4", LARGE, "not an ONNX model");
    refuse_constants();
    REFUSE("x.onnx", "", (off_t)INT32_MAX + 1, "over the limit of 2147483647");
    refuse_initializer(1, INT32_MAX, "needs 2147483647");
    refuse_initializer(2, 65536, "over the limit of 2147483647 elements");
}

static void npy_files(void **state)
{
#define NPY(shape) "\x93NUMPY\1\0\x60\0{'descr': '<f4', 'fortran_order': False, 'shape': " shape "}"
    REFUSE("x.npy", NPY("(2147483647,)"), 1024, "cut short");
    REFUSE("x.npy", NPY("(2147483647,)"), LARGE, "cut short");
    REFUSE("x.npy", NPY("(65536, 32768)"), LARGE, "2147483647");
    REFUSE("x.npy", NPY("(1,1,1,1,1,1,1,1,1)"), 1024, "at most 8 sizes");
    REFUSE("x.npy", "\x93NUMPY\2\0\1\x10\0\0", LARGE, "over the limit of 4096");
}

static void records_and_lists(void **state)
{
    const uint32_t magic = 0xced7230a;
    refuse("x.rec", (uint32_t[]){magic, (1U << 29) - 4}, 8, 1024, "cut short");
    refuse("x.rec", (uint32_t[]){magic, 1U << 28, 65537}, 12, LARGE, "claims 65537 labels");
    /* Two parts, each within the limit. */
    put("x.rec", (uint32_t[]){magic, 1U << 29 | 1U << 28}, 8, 8 + (1 << 28));
    FILE *file = fopen(scratch_path("x.rec").text, "ab");
    CHECK(file && fwrite((uint32_t[]){magic, 3U << 29 | 1U << 28}, 4, 2, file) == 2);
    CHECK(fclose(file) == 0 && truncate(scratch_path("x.rec").text, LARGE) == 0);
    expect_refusal("x.rec", "over the limit of 2^29");
    REFUSE("x.csv", "a.jpg,cat\n", (1 << 30) + 1, "over the limit of 1073741824");
}

/* A whole JPEG of 1024x1024 noise, whose header is then made to claim another size. */
static void refuse_jpeg(int side, off_t padded_size, const char *reason)
{
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct jpeg = {.err = jpeg_std_error(&errors)};
    uint8_t row[1024];
    uint8_t *bytes = NULL;
    unsigned long size = 0;
    jpeg_create_compress(&jpeg);
    jpeg_mem_dest(&jpeg, &bytes, &size);
    jpeg.image_width = jpeg.image_height = sizeof row;
    jpeg.input_components = 1;
    jpeg.in_color_space = JCS_GRAYSCALE;
    jpeg_set_defaults(&jpeg);
    jpeg_set_quality(&jpeg, 95, TRUE);
    jpeg_start_compress(&jpeg, TRUE);
    for (size_t y = 0; y < sizeof row; y++) {
        for (size_t x = 0; x < sizeof row; x++)
            row[x] = (uint8_t)wh_mix(y, x);
        jpeg_write_scanlines(&jpeg, &(JSAMPROW){row}, 1);
    }
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    uint8_t *frame = memmem(bytes, size, "\xff\xc0", 2);
    CHECK(frame);
    png_save_uint_16(frame + 5, (unsigned)side);
    png_save_uint_16(frame + 7, (unsigned)side);
    refuse("x.jpg", bytes, size, padded_size, reason);
    free(bytes);
}

/* A header, and a chunk of pixels that holds a single byte. */
static void refuse_png(png_uint_32 width, png_uint_32 height, off_t padded_size, const char *reason)
{
    path name = scratch_path("x.png");
    FILE *file = fopen(name.text, "wb");
    png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, NULL, NULL, NULL);
    png_infop info = png_create_info_struct(png);
    CHECK(file && info);
    png_init_io(png, file);
    png_set_IHDR(png, info, width, height, 8, PNG_COLOR_TYPE_RGB, PNG_INTERLACE_ADAM7, 0, 0);
    png_write_info(png, info);
    png_write_chunk(png, (png_const_bytep) "IDAT", (png_const_bytep) "\x78\x9c\x63\0\0\0\1\0\1", 9);
    png_destroy_write_struct(&png, &info);
    CHECK(fclose(file) == 0 && (padded_size == UNPADDED || truncate(name.text, padded_size) == 0));
    expect_refusal("x.png", reason);
}

/* A square of floats, whose one strip or tile holds a single byte. */
static void refuse_tiff(uint32_t side, int channels, uint32_t tile, const char *reason)
{
    TIFF *tiff = TIFFOpen(scratch_path("x.tif").text, "w");
    CHECK(tiff);
    TIFFSetField(tiff, TIFFTAG_IMAGEWIDTH, side);
    TIFFSetField(tiff, TIFFTAG_IMAGELENGTH, side);
    TIFFSetField(tiff, TIFFTAG_BITSPERSAMPLE, 32);
    TIFFSetField(tiff, TIFFTAG_SAMPLEFORMAT, SAMPLEFORMAT_IEEEFP);
    TIFFSetField(tiff, TIFFTAG_SAMPLESPERPIXEL, channels);
    TIFFSetField(tiff, TIFFTAG_PLANARCONFIG, PLANARCONFIG_CONTIG);
    TIFFSetField(tiff, TIFFTAG_COMPRESSION, COMPRESSION_LZW);
    if (tile) {
        TIFFSetField(tiff, TIFFTAG_TILEWIDTH, tile);
        TIFFSetField(tiff, TIFFTAG_TILELENGTH, tile);
    }
    CHECK((tile ? TIFFWriteRawTile : TIFFWriteRawStrip)(tiff, 0, &(uint8_t){0x80}, 1) == 1);
    TIFFClose(tiff);
    expect_refusal("x.tif", reason);
}

static void images(void **state)
{
    enum { PHOTO = 8 << 20 };
    refuse_jpeg(16385, UNPADDED, "268435456 pixels");
    refuse_jpeg(16385, LARGE, "268435456 pixels");
    refuse_jpeg(16384, UNPADDED, "premature end");
    refuse_png(65536, 1, UNPADDED, "65535 a side");
    refuse_png(16385, 16384, LARGE, "268435456 pixels");
    refuse_png(16384, 16384, UNPADDED, "damaged");
    REFUSE("x.ppm", "P6 16384 16384 255\n", PHOTO, "cut short");
    REFUSE("x.ppm", "P6 1 1 255\n", (1 << 30) + 1, "over the limit of 1073741824");
    REFUSE("x.bmp", "BM\0\0\0\0\0\0\0\0\x36\0\0\0\x28\0\0\0\0\x40\0\0\0\x40\0\0\1\0\x18\0", PHOTO,
           "cut short");
    REFUSE("x.tga", "\0\0\2\0\0\0\0\0\0\0\0\0\0\x40\0\x40\x18\0", PHOTO, "cut short");
    REFUSE("x.gif", "GIF89a\0\x40\0\x40\x80\0\0abcdef,\0\0\0\0\1\0\1\0\0\2\2\x44\1\0;", PHOTO,
           "over the limit of 8388608");
    REFUSE("x.webp", "RIFF\x16\0\0\0WEBPVP8L\x0a\0\0\0\x2f\xff\xff\xff\x0f\0\0\0\0\0", UNPADDED,
           "damaged");
    REFUSE("x.heic", "\0\0\0\30ftypheic", LARGE, "HEIC or AVIF images are not supported");
    refuse_tiff(65536, 1, 0, "65535 a side");
    refuse_tiff(16384, 3, 0, "over the limit of 2147483648");
    refuse_tiff(16384, 1, 0, "damaged");
    refuse_tiff(16, 1, 32768, "with tiles of 32768x32768");
}

TEST_MAIN(cmocka_unit_test(safetensors_files), cmocka_unit_test(configs),
          cmocka_unit_test(onnx_files), cmocka_unit_test(onnx_faults_that_follow_large_weights),
          cmocka_unit_test(npy_files), cmocka_unit_test(records_and_lists),
          cmocka_unit_test(images))
