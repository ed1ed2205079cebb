/* Image files, folders of them, and the loader. The parity tests compare pixels with Pillow's. */
#include "core/os/file.h"
#include "data/loader/loader.h"
#include "support.h"

#include <unistd.h>

static const uint8_t grey[] = {128, 128, 128};

static void add_images(const char *folder, int count)
{
    for (int i = 0; i < count; i++)
        write_image(scratch_path("%s/%d.ppm", folder, i).text, 24 + i, 20, grey, (uint64_t)i);
}

static whet_dataset *open_folder(const char *folder)
{
    whet_dataset *data;
    OK(whet_dataset_open(&data, scratch_path("%s", folder).text, NULL));
    return data;
}

static void a_shortened_image_is_an_error(void **state)
{
    static const char *const files[] = {"images/jpeg/flower.jpg", "images/pngsuite/basn2c08.png"};
    for (size_t i = 0; i < WH_COUNT(files); i++) {
        char *bytes;
        size_t size;
        whet_image *image;
        OK(wh_file_read(data_path(files[i]).text, 1 << 20, &bytes, &size));
        OK(whet_image_decode(&image, bytes, size));
        whet_image_free(image);
        for (size_t kept = 16; kept < size * 3 / 4; kept += size / 16)
            FAILS(whet_image_decode(&image, bytes, kept), WHET_BAD_FILE, "damaged");
        free(bytes);
    }
}

static void an_image_that_claims_a_huge_size_is_refused(void **state)
{
    static const char header[] = "P5 60000 60000 255\n";
    whet_image *image;
    CHECK(whet_image_decode(&image, header, sizeof header) != WHET_OK && !image);
    /* The width is 2^32 + 1. Digits in a comment, or as pixels, are no number. */
    static const char wraps[] = "P5 4294967297 1 255\nx";
    static const char digits[] = "P5\n# 99999999999\n11 1 255\n99999999999";
    FAILS(whet_image_decode(&image, wraps, sizeof wraps - 1), WHET_BAD_FILE, "too large");
    OK(whet_image_decode(&image, digits, sizeof digits - 1));
    assert_int_equal(image->width, 11);
    whet_image_free(image);
    FAILS(whet_image_decode(&image, "\0\0\0\30ftypheic", 12), WHET_UNSUPPORTED, "HEIC");
    FAILS(whet_image_load(&image, "no such.jpg"), WHET_IO_ERROR, "no such.jpg");
}

static void folders_as_users_have_them_are_read(void **state)
{
    add_images("messy/Train/zèbre rayé", 3);
    add_images("messy/Train/ant/2024", 2);
    add_images("messy/Train/only here", 1);
    add_images("messy/Train/.thumbnails", 1);
    add_images("messy/valid/ant", 2);
    write_file(scratch_path("messy/Train/ant/._0.ppm").text, "x", 1);
    write_file(scratch_path("messy/Train/ant/Thumbs.db").text, "x", 1);
    write_file(scratch_path("messy/Train/empty/.DS_Store").text, "x", 1);
    write_image(scratch_path("messy/valid/zèbre rayé/A.JPG").text, 8, 8, grey, 0);
    whet_dataset *data = open_folder("messy");
    assert_int_equal(whet_dataset_class_count(data), 3);
    assert_string_equal(whet_dataset_classes(data)[2], "zèbre rayé");
    assert_int_equal(whet_dataset_count(data, WHET_SPLIT_TRAIN), 6);
    assert_int_equal(whet_dataset_count(data, WHET_SPLIT_VALIDATION), 3);
    assert_int_equal(*wh_labels_of(data, &data->splits[WHET_SPLIT_VALIDATION].items[2]), 2);
    whet_dataset_free(data);
    add_images("flat", 2);
    FAILS(whet_dataset_open(&data, scratch_path("flat").text, NULL), WHET_BAD_FILE,
          "no class folders");
}

static void links_are_followed_and_a_loop_of_them_is_an_error(void **state)
{
    add_images("store/photos", 2);
    add_images("linked/validation/a", 1);
    path folder = scratch_path("store/photos");
    path file = scratch_path("store/photos/0.ppm");
    CHECK(symlink(folder.text, scratch_path("linked/train/a").text) == 0);
    CHECK(symlink(file.text, scratch_path("linked/train/b/one.png").text) == 0);
    whet_dataset *data = open_folder("linked");
    CHECK(data->splits[WHET_SPLIT_TRAIN].count == 3 &&
          data->splits[WHET_SPLIT_VALIDATION].count == 1);
    wh_example example = {0};
    OK(data->read(data, &data->splits[WHET_SPLIT_TRAIN].items[2], &example));
    assert_int_equal(example.image->width, 24);
    wh_example_release(&example);
    whet_dataset_free(data);
    CHECK(symlink(".", scratch_path("linked/train/b/again").text) == 0);
    FAILS(whet_dataset_open(&data, scratch_path("linked").text, NULL), WHET_BAD_FILE,
          "loop of links");
}

static void a_split_is_made_from_each_class(void **state)
{
    add_images("unsplit/a", 10);
    add_images("unsplit/b", 5);
    add_images("unsplit/c", 1);
    whet_dataset *data = open_folder("unsplit");
    const wh_sample_list *held = &data->splits[WHET_SPLIT_VALIDATION];
    CHECK(held->count == 3 && *wh_labels_of(data, &held->items[1]) == 0 &&
          *wh_labels_of(data, &held->items[2]) == 1);
    assert_int_equal(whet_dataset_count(data, WHET_SPLIT_TRAIN), 13);
    whet_dataset_free(data);
}

static wh_loader_plan plan_for(const whet_dataset *data, int threads, uint64_t seed)
{
    static const int32_t labels[] = {0, 1};
    wh_loader_plan plan = {.data = data,
                           .shards = 1,
                           .labels = labels,
                           .batch_size = 4,
                           .epochs = 2,
                           .threads = threads,
                           .shuffle = true,
                           .augmentation.random_crop = true,
                           .augmentation.crop_area = 0.3,
                           .augmentation.random_flip = true,
                           .seed = seed};
    whet_preprocessing_init(&plan.preprocessing, sizeof plan.preprocessing);
    plan.preprocessing.width = plan.preprocessing.height = 8;
    return plan;
}

static wh_loader *open_loader(const whet_dataset *data, int threads, uint64_t seed)
{
    wh_loader_plan plan = plan_for(data, threads, seed);
    wh_loader *loader;
    OK(wh_loader_open(&loader, &plan));
    return loader;
}

/* Hashes an epoch of ten samples, which must hold six of class 1. */
static uint64_t hash_epoch(wh_loader *loader)
{
    uint64_t hash = 0;
    int ones = 0;
    for (int i = 0; i < 3; i++) {
        wh_loaded_batch batch;
        OK(wh_loader_next(loader, &batch));
        assert_int_equal(batch.count, i < 2 ? 4 : 2);
        hash = wh_hash(hash, batch.pixels, batch.count * 3 * 8 * 8);
        for (size_t j = 0; j < batch.count; j++)
            ones += ((const int32_t *)batch.targets.tensors[0].data)[j];
    }
    assert_int_equal(ones, 6);
    return hash;
}

static void batches_depend_on_seed_and_epoch_but_not_on_threads(void **state)
{
    add_images("loaded/train/a", 4);
    add_images("loaded/train/b", 6);
    add_images("loaded/val/a", 1);
    whet_dataset *data = open_folder("loaded");
    wh_loader *loaders[] = {open_loader(data, 1, 0), open_loader(data, 7, 0),
                            open_loader(data, 1, 1)};
    uint64_t first = hash_epoch(loaders[0]);
    uint64_t second = hash_epoch(loaders[0]);
    CHECK(first != second && hash_epoch(loaders[2]) != first);
    CHECK(hash_epoch(loaders[1]) == first && hash_epoch(loaders[1]) == second);
    for (size_t i = 0; i < WH_COUNT(loaders); i++)
        wh_loader_free(loaders[i]);
    whet_dataset_free(data);
}

static void a_short_last_batch_is_kept_dropped_or_rolled_over(void **state)
{
    static const size_t sizes[][7] = {{4, 3, 4, 3, 4, 3}, {4, 4, 4}, {4, 4, 4, 4, 4, 1}};
    add_images("short/train/a", 3);
    add_images("short/train/b", 4);
    add_images("short/val/a", 1);
    whet_dataset *data = open_folder("short");
    for (int choice = 0; choice < 3; choice++) {
        wh_loader_plan plan = plan_for(data, 2, 0);
        wh_loader *loader;
        plan.epochs = 3;
        plan.last_batch = (whet_last_batch)choice;
        OK(wh_loader_open(&loader, &plan));
        size_t index = 0;
        int ones = 0;
        for (; sizes[choice][index]; index++) {
            wh_loaded_batch batch;
            OK(wh_loader_next(loader, &batch));
            assert_int_equal(batch.count, sizes[choice][index]);
            for (size_t i = 0; i < batch.count; i++)
                ones += ((const int32_t *)batch.targets.tensors[0].data)[i];
        }
        assert_int_equal(wh_batches_until(&plan, 3), index);
        CHECK(choice == WHET_LAST_BATCH_DROP || ones == 3 * 4);
        wh_loader_free(loader);
    }
    whet_dataset_free(data);
}

static void the_loader_names_a_bad_file(void **state)
{
    add_images("bad/train/a", 2);
    add_images("bad/val/a", 1);
    write_file(scratch_path("bad/train/b/broken.jpg").text, "\xff\xd8\xff junk", 8);
    whet_dataset *data = open_folder("bad");
    wh_loader *loader = open_loader(data, 2, 0);
    wh_loaded_batch batch;
    FAILS(wh_loader_next(loader, &batch), WHET_BAD_FILE, "b/broken.jpg");
    wh_loader_free(loader);
    whet_dataset_free(data);
}

TEST_MAIN(cmocka_unit_test(a_shortened_image_is_an_error),
          cmocka_unit_test(an_image_that_claims_a_huge_size_is_refused),
          cmocka_unit_test(folders_as_users_have_them_are_read),
          cmocka_unit_test(links_are_followed_and_a_loop_of_them_is_an_error),
          cmocka_unit_test(a_split_is_made_from_each_class),
          cmocka_unit_test(batches_depend_on_seed_and_epoch_but_not_on_threads),
          cmocka_unit_test(a_short_last_batch_is_kept_dropped_or_rolled_over),
          cmocka_unit_test(the_loader_names_a_bad_file))
