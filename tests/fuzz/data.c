/* Fuzzes what holds data: RecordIO, npy, lists, boxes, polygons and EXIF blocks. */
#include "fuzz.h"

#include "core/tensor.h"
#include "data/dataset.h"
#include "data/decode/decode.h"

static void open_and_read(const char *path, whet_task task)
{
    whet_dataset *data;
    whet_dataset_options options;
    whet_dataset_options_init(&options, sizeof options);
    options.task = task;
    if (!worked(whet_dataset_open(&data, path, &options)))
        return;
    for (size_t i = 0; i < data->splits[0].count; i++) {
        wh_example example = {0};
        worked(data->read(data, &data->splits[0].items[i], &example));
        wh_example_release(&example);
    }
    whet_dataset_free(data);
}

/* ---- RecordIO ---- */

static void start_recordio(void)
{
    const uint32_t magic = 0xced7230a;
    const uint32_t one = 0x3f800000;
    uint32_t parts[] = {magic, 1U << 29 | 8, 0,       one, magic, 2U << 29 | 24, 0, 0, 0, 0, 0,
                        0,     magic,        3U << 29};
    uint32_t labels[] = {magic, 48, 2, 0, 0, 0, 0, 0, one, 0, 0, 0, 0, 0};
    memcpy(&parts[9], "P5 2  2 255\n", 13 - 1);
    memcpy(&labels[10], "P5 2  2 255\n", 13 - 1);
    add_seed(parts, sizeof parts);
    add_seed(labels, sizeof labels);
}

static void run_recordio(const uint8_t *bytes, size_t size)
{
    put_file("data.rec", bytes, size);
    open_and_read("data.rec", WHET_TASK_NONE);
}

const fuzz_target fuzz_recordio = {"recordio", start_recordio, run_recordio};

/* ---- npy ---- */

static void start_npy(void)
{
    for (int dtype = WHET_F32; dtype <= WHET_F64; dtype++) {
        whet_tensor tensor = wh_tensor_over((double[6]){0}, (whet_dtype)dtype, &WH_SHAPE(2, 3));
        if (whet_tensor_save(&tensor, "x.npy") == WHET_OK)
            add_seed_file("x.npy");
    }
    TEXT_SEED(
        "\x93NUMPY\2\0\x38\0\0\0{'descr': '>u2', 'fortran_order': True, 'shape': (2,1)}\nabcd");
}

static void run_npy(const uint8_t *bytes, size_t size)
{
    whet_tensor *tensor;
    put_file("x.npy", bytes, size);
    if (!worked(whet_tensor_load(&tensor, "x.npy")))
        return;
    wh_shape shape = wh_tensor_shape(tensor);
    touch(tensor->data, wh_bytes(tensor->dtype, &shape));
    whet_tensor_free(tensor);
}

const fuzz_target fuzz_npy = {"npy", start_npy, run_npy};

/* ---- Lists ---- */

static void start_list(void)
{
    put_file("a.png", "", 0);
    put_file("b", "", 0);
    TEXT_SEED("\xef\xbb\xbf"
              "file,label\r\na.png,cat\r\n\"b\",\"d\"\"og; cat|7\"\r\n,\r\n");
    TEXT_SEED("path;x;y\na.png;1;0\n.\\b;0.0;1.0\n");
    TEXT_SEED("a.png\t10\nb\t9\n");
    TEXT_SEED(
        "Title\n\nid,class_id,class_name,set,notes\na,0,\"['x', 'y']\",train,\na,1,z w,val,n\n");
}

static void run_list(const uint8_t *bytes, size_t size)
{
    whet_dataset *data;
    const char *name = size % 4 ? "list.csv" : "list.tsv";
    put_file(name, bytes, size);
    if (!worked(whet_dataset_open(&data, name, NULL)))
        return;
    for (int split = 0; split < 2; split++) {
        for (size_t i = 0; i < data->splits[split].count; i++) {
            const wh_sample *sample = &data->splits[split].items[i];
            for (uint32_t j = 0; j < sample->label_count; j++)
                touch(data->classes.items[wh_labels_of(data, sample)[j]], 1);
        }
    }
    whet_dataset_free(data);
}

const fuzz_target fuzz_list = {"list", start_list, run_list};

/* ---- Boxes and polygons ---- */

/* The first byte chooses which file the rest is. */
static const char *const box_files[][2] = {{"coco", "coco/boxes.json"},
                                           {"voc", "voc/a.xml"},
                                           {"yolo", "yolo/a.txt"},
                                           {"yaml", "yaml/data.yaml"},
                                           {"labelme", "labelme/a.json"}};

static void make_folders(void)
{
    static const char image[] = "P5 4 4 255\n0123456789abcdef";
    static const char line[] = "0 0.5 0.5 0.5 0.5\n";
    for (size_t i = 0; i < WH_COUNT(box_files); i++) {
        char name[16];
        snprintf(name, sizeof name, "%s/a.pgm", box_files[i][0]);
        MUST(wh_make_directories(box_files[i][0]));
        put_file(name, image, sizeof image - 1);
    }
    put_file("yaml/a.txt", line, sizeof line - 1);
}

static void annotate_and_read(const uint8_t *bytes, size_t size, whet_task task)
{
    if (size == 0)
        return;
    const char *const *place = box_files[(uint8_t)(bytes[0] - '0') % WH_COUNT(box_files)];
    put_file(place[1], bytes + 1, size - 1);
    open_and_read(place[0], task);
}

static void start_boxes(void)
{
    make_folders();
    TEXT_SEED("0{\"images\": [{\"id\": 1, \"file_name\": \"a.pgm\", \"width\": 4, \"height\": 4}], "
              "\"annotations\": [{\"image_id\": 1, \"category_id\": 3, \"bbox\": [0, 1, 2, 2], "
              "\"iscrowd\": 0, \"area\": 4}], \"categories\": [{\"id\": 3, \"name\": \"x\"}]}");
    TEXT_SEED("1<annotation><filename>a.pgm</filename><size><width>4</width><height>4</height>"
              "</size><object><name>x</name><difficult>0</difficult><bndbox><xmin>1</xmin><ymin>1"
              "</ymin><xmax>3</xmax><ymax>4</ymax></bndbox></object></annotation>");
    TEXT_SEED("21 0.5 0.5 0.5 0.25\r\n0 0.1 0.1 0.9 0.1 0.5 0.9\n");
    TEXT_SEED("3path: .\ntrain: [.]\nnc: 2\nnames:\n  0: &a x\n  1: 'y'\n");
}

static void run_boxes(const uint8_t *bytes, size_t size)
{
    annotate_and_read(bytes, size, WHET_TASK_NONE);
}

const fuzz_target fuzz_boxes = {"boxes", start_boxes, run_boxes};

#define COCO_SEED(segmentation) \
    TEXT_SEED( \
        "0{\"images\": [{\"id\": 1, \"file_name\": \"a.pgm\", \"width\": 4, \"height\": 4}], " \
        "\"categories\": [{\"id\": 3, \"name\": \"x\"}], \"annotations\": [{\"image_id\": 1, " \
        "\"category_id\": 3, \"iscrowd\": 0, \"segmentation\": " segmentation "}]}")

static void start_polygons(void)
{
    make_folders();
    COCO_SEED("[[0, 0, 3.5, 0, 2, \"4\"], [1, 1, 2, 1, 2, 2]]");
    COCO_SEED("{\"size\": [4, 4], \"counts\": [5, 2, 2, 2, 5]}");
    COCO_SEED("{\"size\": [4, 4], \"counts\": \"52203\"}");
    TEXT_SEED("20 0.1 0.1 0.9 0.1 0.5 0.9\r\n1 0.5 0.5 0.5 0.25\n");
    TEXT_SEED(
        "4{\"imagePath\": \"..\\\\a.pgm\", \"imageWidth\": 4, \"imageHeight\": 4, \"shapes\": ["
        "{\"label\": \"x\", \"points\": [[0, 0], [3.5, 0], [2, 4]]}, "
        "{\"label\": \"y\", \"shape_type\": \"circle\", \"points\": [[2, 2], [2, 3]]}, "
        "{\"label\": \"__ignore__\", \"shape_type\": \"line\", \"points\": [[0, 9], [4, 8]]}, "
        "{\"label\": \"background\", \"shape_type\": \"point\", \"points\": [[8, 0]]}, "
        "{\"label\": \"x\", \"shape_type\": \"rectangle\", \"points\": [[3, 3], [1, 2]]}]}");
}

static void run_polygons(const uint8_t *bytes, size_t size)
{
    annotate_and_read(bytes, size, WHET_TASK_SEGMENT);
}

const fuzz_target fuzz_polygons = {"polygons", start_polygons, run_polygons};

/* ---- EXIF ---- */

static const uint8_t exif[] = "Exif\0\0MM\0*\0\0\0\10\0\1\1\22\0\3\0\0\0\1\0\6\0\0\0\0\0";

static void start_exif(void)
{
    add_seed(exif + 6, sizeof exif - 6);
    TEXT_SEED("II*\0\10\0\0\0\2\0\0\1\3\0\1\0\0\0\1\0\0\0\22\1\3\0\1\0\0\0\5\0\0\0");
}

static void run_exif(const uint8_t *bytes, size_t size)
{
    wh_decoded decoded = {.orientation = wh_exif_orientation(bytes, size)};
    if (decoded.orientation < 0 || decoded.orientation > 8)
        give_up("an orientation is from 0 to 8");
    MUST(wh_image_create(&decoded.image, 3, 2, WHET_PIXEL_RGB, WHET_U8));
    MUST(wh_turn_upright(&decoded));
    whet_image_free(decoded.image);
}

const fuzz_target fuzz_exif = {"exif", start_exif, run_exif};
