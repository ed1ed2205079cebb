/* Data sets of masks, lists and RecordIO. */
#include "core/os/file.h"
#include "data/decode/decode.h"
#include "data/loader/loader.h"
#include "formats/recordio.h"
#include "support.h"

#include <png.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static const uint8_t grey[] = {128, 128, 128};

static whet_dataset *open_data(const char *name, int ignore_label)
{
    whet_dataset_options options;
    whet_dataset *data;
    whet_dataset_options_init(&options, sizeof options);
    options.validation_fraction = 0;
    options.ignore_label = ignore_label;
    OK(whet_dataset_open(&data, name, &options));
    return data;
}

static char *read_all(const char *name)
{
    char *text = NULL;
    size_t size;
    OK(wh_file_read(name, 1 << 24, &text, &size));
    return text;
}

static void voc_masks_have_the_listed_pixel_counts(void **state)
{
    char *table = read_all(data_path("voc/histograms.tsv").text);
    whet_dataset *data = open_data(data_path("voc").text, -1);
    assert_int_equal(whet_dataset_count(data, WHET_SPLIT_TRAIN), 6);
    for (size_t i = 0; i < 6; i++) {
        const wh_sample *sample = &data->splits[WHET_SPLIT_TRAIN].items[i];
        wh_example example = {0};
        long counts[256] = {0};
        OK(data->read(data, sample, &example));
        for (int pixel = 0; pixel < example.mask->width * example.mask->height; pixel++)
            counts[wh_mask_row(example.mask, 0)[pixel] & 255]++;
        char line[1024];
        int used = snprintf(line, sizeof line, "%s\t%d\t%d\t", wh_last_part(sample->mask),
                            example.mask->width, example.mask->height);
        for (int value = 0; value < 256; value++)
            if (counts[value])
                used += snprintf(line + used, sizeof line - (size_t)used, "%d:%ld ", value,
                                 counts[value]);
        line[used - 1] = '\n';
        if (!strstr(table, line))
            FAIL("histograms.tsv does not say %s", line);
        wh_example_release(&example);
    }
    whet_dataset_free(data);
    free(table);
}

static void a_label_beyond_the_classes_names_the_file_value_and_option(void **state)
{
    whet_dataset *data;
    FAILS(whet_dataset_open(&data, data_path("camvid").text, NULL), WHET_BAD_FILE,
          ".png holds the value 11, and the classes are 0 to 10; if it marks pixels to leave out, "
          "pass --ignore-label 11");
    data = open_data(data_path("camvid").text, 11);
    CHECK(whet_dataset_task(data) == WHET_TASK_SEGMENT && whet_dataset_class_count(data) == 11);
    assert_int_equal(whet_dataset_count(data, WHET_SPLIT_VALIDATION), 34);
    whet_dataset_free(data);
}

/* A 32x32 image that is white in its top left corner, and a mask that holds `value` there. */
static void add_pair(const char *folder, const char *name, uint8_t value, png_uint_32 format)
{
    uint8_t pixels[32 * 32 * 3];
    for (int kind = 0; kind < 2; kind++) {
        png_image png = {.version = PNG_IMAGE_VERSION,
                         .width = 32,
                         .height = 32,
                         .format = kind ? format : PNG_FORMAT_GRAY};
        size_t channels = PNG_IMAGE_PIXEL_CHANNELS(png.format);
        for (size_t i = 0; i < channels * 32 * 32; i++)
            pixels[i] = i / channels % 32 < 12 && i / channels / 32 < 20 ? (kind ? value : 255) : 0;
        CHECK(png_image_write_to_file(
            &png, scratch_path("%s/%s/%s.png", folder, kind ? "masks" : "images", name).text, 0,
            pixels, 0, NULL));
    }
}

static void masks_are_cropped_and_flipped_with_their_images(void **state)
{
    add_pair("joint/train", "grey", 255, PNG_FORMAT_GRAY);
    add_pair("joint/train", "saved as colour", 255, PNG_FORMAT_RGB);
    whet_dataset *data = open_data(scratch_path("joint").text, -1);
    assert_int_equal(whet_dataset_class_count(data), 2);
    wh_loader_plan plan = {data,
                           .labels = (int32_t[]){0, 1},
                           .batch_size = 2,
                           .epochs = 20,
                           .shards = 1,
                           .threads = 2,
                           .augmentation.random_crop = true,
                           .augmentation.crop_area = 0.3,
                           .augmentation.random_flip = true};
    whet_preprocessing_init(&plan.preprocessing, sizeof plan.preprocessing);
    plan.preprocessing.width = 48;
    plan.preprocessing.height = 40;
    wh_loader *loader;
    int on_the_right = 0;
    OK(wh_loader_open(&loader, &plan));
    for (int epoch = 0; epoch < 20; epoch++) {
        wh_loaded_batch batch;
        OK(wh_loader_next(loader, &batch));
        const int32_t *labels = batch.targets.tensors[0].data;
        /* Blending leaves the nearest pixel at least a quarter of the weight. */
        for (size_t i = 0; i < (size_t)2 * 48 * 40; i++)
            CHECK(labels[i] ? batch.pixels[3 * i] >= 63 : batch.pixels[3 * i] <= 192);
        on_the_right += labels[47];
    }
    CHECK(on_the_right > 0 && on_the_right < 20);
    wh_loader_free(loader);
    whet_dataset_free(data);
}

static void a_missing_or_misfit_mask_is_named(void **state)
{
    whet_dataset *data;
    wh_example example = {0};
    add_pair("misfit", "a", 1, PNG_FORMAT_GRAY);
    write_image(scratch_path("misfit/images/a.png").text, 8, 9, grey, 0);
    data = open_data(scratch_path("misfit").text, -1);
    FAILS(data->read(data, data->splits[0].items, &example), WHET_BAD_FILE,
          "a.png is 32x32, and its image, turned upright, is 8x9");
    wh_example_release(&example);
    whet_dataset_free(data);
    write_image(scratch_path("misfit/images/b.jpg").text, 8, 8, grey, 0);
    FAILS(whet_dataset_open(&data, scratch_path("misfit").text, NULL), WHET_BAD_FILE,
          "b.jpg has no mask");
}

static const char *write_list(const char *name, const char *text)
{
    static path list;
    list = scratch_path("listed/%s", name);
    write_image(scratch_path("listed/a.ppm").text, 4, 4, grey, 0);
    write_image(scratch_path("listed/b.ppm").text, 4, 4, grey, 0);
    write_image(scratch_path("listed/in/b, \"2\".ppm").text, 4, 4, grey, 0);
    write_file(list.text, text, strlen(text));
    return list.text;
}

static void lists_as_spreadsheets_save_them_read_alike(void **state)
{
    static const char *const lists[][2] = {
        {"plain.csv", "a.ppm,chat,été\n\"in/b, \"\"2\"\".ppm\",été"},
        {"excel.csv",
         "\xef\xbb\xbf"
         "file,labels\r\na.ppm, chat; été\r\n\"in\\b, \"\"2\"\".ppm\",été\r\n,\r\n\r\n"},
        {"european.csv", "file;été;chat\na.ppm;1;1\n\"in/b, \"\"2\"\".ppm\";1;0\n"},
        {"titled.csv", "Photos,,,\n\nWidth,Label 1,Path,Label 2\n4,chat,a.ppm,été\n"
                       "4,été,\"in/b, \"\"2\"\".ppm\",\n"},
        {"pandas.csv", ",file,chat,été\n0,a.ppm,True,True\n1,\"in/b, \"\"2\"\".ppm\",False,True\n"},
        {"declared.csv", "sep=;\ra.ppm;chat;été\r\"in/b, \"\"2\"\".ppm\";été;\r"},
        {"tabs.TSV", "a.ppm\tchat|été\nin/b, \"2\".ppm\tété\t\n"}};
    for (size_t i = 0; i < WH_COUNT(lists); i++) {
        whet_dataset *data = open_data(write_list(lists[i][0], lists[i][1]), -1);
        const wh_sample *samples = data->splits[WHET_SPLIT_TRAIN].items;
        CHECK(data->task == WHET_TASK_MULTI_LABEL && data->splits[0].count == 2 &&
              data->classes.count == 2);
        assert_string_equal(data->classes.items[1], "été");
        CHECK(samples[0].label_count == 2 && samples[1].label_count == 1 &&
              *wh_labels_of(data, &samples[1]) == 1);
        whet_dataset_free(data);
    }
    whet_dataset *data = open_data(write_list("one.csv", "a.ppm,10\nb.ppm,9.0\n"), -1);
    CHECK(data->task == WHET_TASK_CLASSIFY && strcmp(data->classes.items[0], "9") == 0);
    whet_dataset_free(data);
    data = open_data(write_list("one.csv", "file,label,checked\na.ppm,0,1\nb.ppm,1,1\n"), -1);
    CHECK(data->task == WHET_TASK_CLASSIFY && strcmp(data->classes.items[1], "1") == 0);
    whet_dataset_free(data);
    FAILS(whet_dataset_open(
              &data, write_list("bad.csv", "file,kind,state\na.ppm,x,blurred\nb.ppm,x,sharp\n"),
              NULL),
          WHET_BAD_FILE, "head the one with the classes 'label'");
    FAILS(whet_dataset_open(&data, write_list("bad.csv", "a.ppm,x\nb.ppm,\n"), NULL), WHET_BAD_FILE,
          "row 2 has no label");
    FAILS(whet_dataset_open(&data, write_list("bad.csv", "id,label\nz,x\n"), NULL), WHET_BAD_FILE,
          "names no image file");
    FAILS(whet_dataset_open(&data, write_list("bad.csv", "a.ppm,x\nc.ppm,y\n"), NULL),
          WHET_BAD_FILE, "row 2: there is no file");
    FAILS(whet_dataset_open(&data, write_list("bad.csv", "a.ppm,\"x\n"), NULL), WHET_BAD_FILE,
          "never closed");
    FAILS(whet_dataset_open(&data, write_list("bad.csv", "a.ppm,\xe9t\xe9\n"), NULL), WHET_BAD_FILE,
          "not UTF-8");
    write_file(scratch_path("wide.csv").text,
               "\xff\xfe"
               "a\0,\0x\0",
               8);
    FAILS(whet_dataset_open(&data, scratch_path("wide.csv").text, NULL), WHET_BAD_FILE,
          "in Excel, 'CSV UTF-8'");
}

/* Checks a row of a *.records.tsv, and returns the offset of the next record. */
static uint64_t check_record(const wh_input *file, char *row)
{
    wh_record record = {0};
    whet_image *image;
    OK(wh_record_read(&record, file, strtoull(row, &row, 10), true));
    assert_int_equal(record.size, strtoull(row, &row, 10));
    unsigned long flag = strtoul(row, &row, 10);
    assert_int_equal(record.label_count, flag ? flag : 1);
    assert_int_equal(record.id, strtoull(row, &row, 10));
    /* The table has six digits. */
    for (uint32_t i = 0; i < record.label_count; i++)
        CHECK(fabs(record.labels[i] - strtod(row + 1, &row)) < 1e-6);
    OK(whet_image_decode(&image, record.image, record.image_size));
    row = strchr(strchr(row + 1, '\t') + 1, '\t');
    assert_int_equal(image->width, strtol(row, &row, 10));
    assert_int_equal(image->height, strtol(row, &row, 10));
    whet_image_free(image);
    free(record.bytes);
    return record.next;
}

static void recordio_files_read_as_their_tables_say(void **state)
{
    static const char *const names[][2] = {
        {"recordio/chars/train.rec", "recordio/chars/train.records.tsv"},
        {"recordio/chars/val.rec", "recordio/chars/val.records.tsv"},
        {"recordio/detect-a/val.rec", "recordio/detect-a/val.records.tsv"}};
    for (size_t i = 0; i < WH_COUNT(names); i++) {
        path records = data_path(names[i][0]);
        path listing = data_path(names[i][1]);
        char *table = read_all(listing.text);
        wh_input file;
        OK(wh_input_open(&file, records.text, SIZE_MAX));
        uint64_t next = 0;
        char *rest;
        strtok_r(table, "\n", &rest);
        for (char *row; (row = strtok_r(NULL, "\n", &rest));) {
            assert_int_equal(next, strtoull(row, NULL, 10));
            next = check_record(&file, row);
        }
        assert_int_equal(next, file.size);
        wh_input_close(&file);
        free(table);
    }
    whet_dataset *data = open_data(data_path("recordio/chars").text, -1);
    CHECK(data->classes.count == 20 && data->splits[0].count == 1380 &&
          data->splits[1].count == 392);
    whet_dataset_free(data);
    path boxes = data_path("recordio/detect-a");
    FAILS(whet_dataset_open(&data, boxes.text, NULL), WHET_UNSUPPORTED, "not boxes");
}

/* The magic word stands in the id, and as the first four bytes of a 2x2 grey image. */
static void a_record_in_three_parts_is_joined(void **state)
{
    const uint32_t magic = 0xced7230a;
    uint32_t words[] = {
        magic, 1U << 29 | 8, 0,       0x40e00000 /* 7.0 */, magic, 2U << 29 | 24, 0, 0, 0, 0, 0,
        0,     magic,        3U << 29};
    memcpy(&words[9], "P5 2  2 255\n", 12);
    path name = scratch_path("parts.rec");
    write_file(name.text, words, sizeof words);
    whet_dataset *data = open_data(name.text, -1);
    wh_example example = {0};
    assert_string_equal(data->classes.items[0], "7");
    OK(data->read(data, data->splits[0].items, &example));
    CHECK(wh_image_row(example.image, 0)[0] == 0x0a && wh_image_row(example.image, 1)[1] == 0xce);
    wh_example_release(&example);
    whet_dataset_free(data);
    for (size_t size = 1; size < sizeof words; size++) {
        write_file(name.text, words, size);
        FAILS(whet_dataset_open(&data, name.text, NULL), WHET_BAD_FILE, "cut short");
    }
}

static void a_test_file_with_several_labels_is_left_out_with_a_warning(void **state)
{
    const uint32_t one = 0x3f800000; /* 1.0 */
    uint32_t single[] = {0xced7230a, 36, 0, one, 0, 0, 0, 0, 0, 0, 0};
    uint32_t several[] = {0xced7230a, 44, 2, 0, 0, 0, 0, 0, one, one, 0, 0, 0};
    memcpy(&single[8], "P5 1 1 255\nx", 12);
    memcpy(&several[10], "P5 1 1 255\nx", 12);
    path folder = scratch_path("mixed");
    assert_int_equal(mkdir(folder.text, 0777), 0);
    write_file(scratch_path("mixed/train.rec").text, single, sizeof single);
    write_file(scratch_path("mixed/test.rec").text, several, sizeof several);
    whet_dataset *data = open_data(folder.text, -1);
    CHECK(data->task == WHET_TASK_CLASSIFY && data->classes.count == 1);
    assert_int_equal(whet_dataset_count(data, WHET_SPLIT_TEST), 0);
    assert_true(data->warnings.count > 0);
    assert_non_null(strstr(data->warnings.items[0], "it has several labels"));
    whet_dataset_free(data);
}

TEST_MAIN(cmocka_unit_test(voc_masks_have_the_listed_pixel_counts),
          cmocka_unit_test(a_label_beyond_the_classes_names_the_file_value_and_option),
          cmocka_unit_test(masks_are_cropped_and_flipped_with_their_images),
          cmocka_unit_test(a_missing_or_misfit_mask_is_named),
          cmocka_unit_test(lists_as_spreadsheets_save_them_read_alike),
          cmocka_unit_test(recordio_files_read_as_their_tables_say),
          cmocka_unit_test(a_record_in_three_parts_is_joined),
          cmocka_unit_test(a_test_file_with_several_labels_is_left_out_with_a_warning))
