/* The loader's short cuts, which must change no pixel; callbacks; and leaving out bad images. */
#include "core/os/file.h"
#include "data/loader/loader.h"
#include "data/loader/prepare.h"
#include "support.h"

#include <stdatomic.h>
#include <unistd.h>

enum { SIDE = 40, IMAGE_BYTES = 3 * SIDE * SIDE, EPOCHS = 4, MOST_CLASSES = 256 };

static const uint8_t grey[] = {128, 128, 128};

static whet_dataset_options no_split(void)
{
    whet_dataset_options options;
    whet_dataset_options_init(&options, sizeof options);
    options.validation_fraction = 0;
    return options;
}

static whet_dataset *open_data(const char *name)
{
    whet_dataset *data;
    whet_dataset_options options = no_split();
    OK(whet_dataset_open(&data, name, &options));
    return data;
}

static wh_loader_plan plan_for(const whet_dataset *data, bool augment)
{
    static int32_t labels[MOST_CLASSES];
    for (int i = 0; i < MOST_CLASSES; i++)
        labels[i] = i;
    wh_loader_plan plan = {.data = data,
                           .labels = labels,
                           .class_count = data->classes.count,
                           .batch_size = 7,
                           .epochs = EPOCHS,
                           .shards = 1,
                           .threads = 3,
                           .shuffle = augment,
                           .augmentation.random_crop = augment,
                           .augmentation.crop_area = 0.08,
                           .augmentation.random_flip = augment};
    whet_preprocessing_init(&plan.preprocessing, sizeof plan.preprocessing);
    plan.preprocessing.width = plan.preprocessing.height = SIDE;
    return plan;
}

/* Sums a hash of each sample's place, pixels and targets, so that shards add up to the whole. */
static uint64_t digest(const wh_loader_plan *plan)
{
    wh_loader *loader;
    uint64_t sum = 0;
    size_t bytes = wh_planned_bytes(plan, 1);
    OK(wh_loader_open(&loader, plan));
    for (size_t index = 0; index < wh_batches_until(plan, plan->epochs); index++) {
        wh_loaded_batch batch;
        OK(wh_loader_next(loader, &batch));
        wh_shape shape = wh_tensor_shape(&batch.targets.tensors[0]);
        for (size_t i = 0; i < batch.count; i++) {
            size_t size = wh_bytes(batch.targets.tensors[0].dtype, &shape) / batch.count;
            uint64_t hash =
                wh_hash(wh_mix(index, batch.first + i), batch.pixels + i * bytes, bytes);
            sum += wh_hash(hash, (const char *)batch.targets.tensors[0].data + i * size, size);
        }
    }
    wh_loader_free(loader);
    return sum;
}

/* The cache holds whole images, so this also compares decoding a crop with cropping the whole, for
 * every orientation, reduction and kind of JPEG. */
static void neither_the_cache_nor_decoding_a_crop_changes_a_pixel(void **state)
{
    static const char *const sets[] = {"images", "voc"};
    for (size_t i = 0; i < 2 * WH_COUNT(sets); i++) {
        whet_dataset *data = open_data(data_path(sets[i / 2]).text);
        wh_loader_plan plan = plan_for(data, i % 2);
        for (plan.decoding = WHET_DECODING_EXACT; plan.decoding <= WHET_DECODING_REDUCED;
             plan.decoding++) {
            plan.cache = NULL;
            uint64_t expected = digest(&plan);
            OK(wh_image_cache_create(&plan.cache, data, 1 << 30));
            assert_int_equal(digest(&plan), expected);
            CHECK(wh_image_cache_size(plan.cache) > (size_t)6 * IMAGE_BYTES);
            wh_image_cache_free(plan.cache);
        }
        whet_dataset_free(data);
    }
}

static void nor_do_they_where_images_are_turned_and_drawn_twice(void **state)
{
    whet_dataset *data = open_data(data_path("images").text);
    wh_loader_plan plan = plan_for(data, true);
    plan.balanced = plan.augmentation.quarter_turns = true;
    plan.epochs = 2;
    for (int rotates = 0; rotates < 2; rotates++) {
        plan.augmentation.rotation = 0.3 * rotates;
        plan.cache = NULL;
        plan.shards = 1;
        plan.shard = 0;
        uint64_t whole = digest(&plan);
        uint64_t parts = 0;
        OK(wh_image_cache_create(&plan.cache, data, 1 << 30));
        for (plan.shards = 3; plan.shard < plan.shards; plan.shard++)
            parts += digest(&plan);
        assert_int_equal(parts, whole);
        wh_image_cache_free(plan.cache);
    }
    whet_dataset_free(data);
}

static void add_images(const char *folder, int count)
{
    for (int i = 0; i < count; i++)
        write_image(scratch_path("%s/%d.ppm", folder, i).text, 50, 50, grey, (uint64_t)i);
}

static void the_cache_spares_the_files_and_keeps_to_its_limit(void **state)
{
    enum { LIMIT = 4 * 3 * 50 * 50 };
    add_images("cached/a", 10);
    whet_dataset *data = open_data(scratch_path("cached").text);
    wh_loader_plan plan = plan_for(data, true);
    uint64_t expected = digest(&plan);
    OK(wh_image_cache_create(&plan.cache, data, LIMIT));
    assert_int_equal(digest(&plan), expected);
    assert_in_range(wh_image_cache_size(plan.cache), LIMIT / 2, LIMIT);
    wh_image_cache_free(plan.cache);
    OK(wh_image_cache_create(&plan.cache, data, 1 << 20));
    digest(&plan);
    for (size_t i = 0; i < 10; i++)
        CHECK(unlink(data->splits[WHET_SPLIT_TRAIN].items[i].path) == 0);
    assert_int_equal(digest(&plan), expected);
    wh_image_cache_free(plan.cache);
    whet_dataset_free(data);
}

static void deep_grey_images_are_cached_as_they_are(void **state)
{
    enum { COUNT = 4, WIDTH = 100, BYTES = 2 * WIDTH * WIDTH };
    static char file[32 + BYTES];
    size_t header = (size_t)sprintf(file, "P5 %d %d 65535\n", WIDTH, WIDTH);
    for (int i = 0; i < COUNT; i++) {
        for (size_t at = header; at < sizeof file; at++)
            file[at] = (char)wh_mix((uint64_t)i, at);
        write_file(scratch_path("deep/a/%d.pgm", i).text, file, header + BYTES);
    }
    whet_dataset *data = open_data(scratch_path("deep").text);
    for (int augment = 0; augment < 2; augment++) {
        wh_loader_plan plan = plan_for(data, augment);
        plan.deep = true;
        uint64_t expected = digest(&plan);
        OK(wh_image_cache_create(&plan.cache, data, 1 << 20));
        assert_int_equal(digest(&plan), expected);
        /* Without augmentation it holds the finished floats. */
        size_t each = augment ? BYTES : sizeof(float) * IMAGE_BYTES;
        assert_in_range(wh_image_cache_size(plan.cache), COUNT * each, COUNT * (each + 2048));
        wh_image_cache_free(plan.cache);
    }
    whet_dataset_free(data);
}

static void bytes_in_a_batch_of_floats_keep_their_values(void **state)
{
    whet_dataset *data = open_data(data_path("images").text);
    wh_loader_plan plan = plan_for(data, true);
    wh_scratch scratch = {0};
    uint8_t bytes[IMAGE_BYTES];
    float values[IMAGE_BYTES];
    for (int deep = 0; deep < 2; deep++) {
        wh_sample_request request = {.pixels = deep ? (uint8_t *)values : bytes,
                                     .targets = {&(int32_t){0}}};
        plan.deep = deep;
        OK(wh_prepare_sample(&plan, &request, &scratch));
    }
    for (size_t i = 0; i < IMAGE_BYTES; i++)
        CHECK(values[i] == (float)bytes[i]);
    free(scratch.data);
    whet_dataset_free(data);
}

static void jpegs_are_reduced_only_for_random_crops_unless_asked(void **state)
{
    whet_dataset *data = open_data(data_path("images").text);
    for (int augment = 0; augment < 2; augment++) {
        wh_loader_plan plan = plan_for(data, augment);
        uint64_t digests[3];
        plan.epochs = 1;
        for (plan.decoding = 0; plan.decoding <= WHET_DECODING_REDUCED; plan.decoding++)
            digests[plan.decoding] = digest(&plan);
        CHECK(digests[WHET_DECODING_EXACT] != digests[WHET_DECODING_REDUCED]);
        assert_int_equal(digests[WHET_DECODING_AUTO],
                         digests[augment ? WHET_DECODING_REDUCED : WHET_DECODING_EXACT]);
    }
    whet_dataset_free(data);
}

static void a_reduced_jpeg_shows_the_same_crop(void **state)
{
    whet_dataset *data = open_data(data_path("images").text);
    wh_loader_plan plan = plan_for(data, true);
    wh_scratch scratch = {0};
    /* The first eight are the orientations. */
    for (size_t sample = 0; sample < 8; sample++) {
        uint8_t pixels[2][IMAGE_BYTES];
        for (int i = 0; i < 2; i++) {
            plan.decoding = i ? WHET_DECODING_REDUCED : WHET_DECODING_EXACT;
            wh_sample_request request = {sample, .pixels = pixels[i], .targets = {&(int32_t){0}}};
            OK(wh_prepare_sample(&plan, &request, &scratch));
        }
        int total = 0;
        for (size_t i = 0; i < IMAGE_BYTES; i++)
            total += abs(pixels[0][i] - pixels[1][i]);
        /* Its edges move by up to half a reduced pixel. Another crop differs by tens of levels. */
        assert_in_range(total, 1, 4 * IMAGE_BYTES);
    }
    free(scratch.data);
    whet_dataset_free(data);
}

static void shards_of_recordio_add_up_to_the_shuffled_whole(void **state)
{
    whet_dataset *data = open_data(data_path("recordio/chars/val.rec").text);
    wh_loader_plan plan = plan_for(data, true);
    plan.epochs = 1;
    uint64_t whole = digest(&plan);
    uint64_t parts = 0;
    for (plan.shards = 3; plan.shard < plan.shards; plan.shard++)
        parts += digest(&plan);
    assert_int_equal(parts, whole);
    plan = plan_for(data, true);
    plan.epochs = 1;
    plan.shuffle = false;
    CHECK(digest(&plan) != whole);
    whet_dataset_free(data);
}

/* ---- Callbacks ---- */

/* Lends out the samples of a data set of files: the odd ones encoded, the even ones as pixels. */
typedef struct lender {
    const whet_dataset *files;
    size_t broken; /* this index fails */
    int32_t label_shift;
    atomic_int out;
} lender;

static const wh_sample *lent_file(const lender *owner, size_t index)
{
    return &owner->files->splits[WHET_SPLIT_TRAIN].items[index];
}

static size_t give_labels(void *user, size_t index, int32_t *labels)
{
    const lender *owner = user;
    *labels = *wh_labels_of(owner->files, lent_file(owner, index)) + owner->label_shift;
    return 1;
}

static whet_status give_image(void *user, size_t index, whet_sample *sample)
{
    lender *owner = user;
    const wh_sample *file = lent_file(owner, index);
    owner->out++;
    if (index == owner->broken) {
        sample->error = "the camera is unplugged";
        return WHET_IO_ERROR;
    }
    if (file->mask) {
        wh_decoded mask = {0};
        whet_status status = wh_mask_load(&mask, file->mask);
        sample->handle = mask.image;
        WH_TRY(status);
        sample->mask = *mask.image;
    }
    if (index % 2 || file->mask)
        return wh_file_read(file->path, SIZE_MAX, (char **)&sample->encoded, &sample->encoded_size);
    whet_image *image;
    WH_TRY(whet_image_load_unchanged(&image, file->path));
    sample->image = *image;
    sample->handle = image;
    return WHET_OK;
}

static void take_back(void *user, whet_sample *sample)
{
    ((lender *)user)->out--;
    free((void *)sample->encoded);
    whet_image_free(sample->handle);
}

static whet_dataset_source source_for(lender *owner)
{
    whet_dataset_source source;
    whet_dataset_source_init(&source, sizeof source);
    source.task = whet_dataset_task(owner->files);
    source.classes = whet_dataset_classes(owner->files);
    source.class_count = whet_dataset_class_count(owner->files);
    source.count = whet_dataset_count(owner->files, WHET_SPLIT_TRAIN);
    source.labels = give_labels;
    source.read = give_image;
    source.release = take_back;
    source.user = owner;
    return source;
}

static void callbacks_give_the_batches_that_files_give(void **state)
{
    static const char *const sets[] = {"images", "voc"};
    for (size_t i = 0; i < WH_COUNT(sets); i++) {
        whet_dataset *data[2] = {open_data(data_path(sets[i]).text)};
        lender owner = {data[0], .broken = SIZE_MAX};
        whet_dataset_source source = source_for(&owner);
        whet_dataset_options options = no_split();
        OK(whet_dataset_create(&data[1], &source, &options));
        uint64_t digests[2];
        for (int j = 0; j < 2; j++) {
            wh_loader_plan plan = plan_for(data[j], true);
            plan.epochs = 1;
            plan.decoding = WHET_DECODING_EXACT;
            digests[j] = digest(&plan);
        }
        assert_int_equal(digests[0], digests[1]);
        assert_int_equal(owner.out, 0);
        whet_dataset_free(data[1]);
        whet_dataset_free(data[0]);
    }
}

static void a_callbacks_mistakes_are_named(void **state)
{
    add_images("lent/a", 2);
    add_images("lent/b", 2);
    whet_dataset *files = open_data(scratch_path("lent").text);
    whet_dataset *data;
    lender owner = {files, .broken = 2, .label_shift = 1};
    whet_dataset_source source = source_for(&owner);
    whet_dataset_options options = no_split();
    FAILS(whet_dataset_create(&data, &source, &options), WHET_INVALID_ARGUMENT,
          "image 2 has the label 2, and the classes are 0 to 1");
    owner.label_shift = 0;
    OK(whet_dataset_create(&data, &source, &options));
    wh_loader_plan plan = plan_for(data, false);
    wh_loader *loader;
    OK(wh_loader_open(&loader, &plan));
    FAILS(wh_loader_next(loader, &(wh_loaded_batch){0}), WHET_IO_ERROR,
          "image 2: the camera is unplugged");
    wh_loader_free(loader);
    whet_dataset_free(data);
    options.skip_bad = true;
    OK(whet_dataset_create(&data, &source, &options));
    assert_string_equal(whet_dataset_skipped(data, 0), "image 2: the camera is unplugged");
    assert_int_equal(owner.out, 0);
    whet_dataset_free(data);
    source.read = NULL;
    FAILS(whet_dataset_create(&data, &source, NULL), WHET_INVALID_ARGUMENT, "read callback");
    whet_dataset_free(files);
}

/* ---- Bad images ---- */

static void skipping_bad_images_gives_the_run_that_there_is_without_them(void **state)
{
    static const char *const reasons[] = {"a/empty.png: the file is empty",
                                          "b/cut.jpg: the JPEG is", "b/gone.jpg: No such file",
                                          "only bad/x.heic: HEIC"};
    whet_dataset_options options;
    whet_dataset_options_init(&options, sizeof options);
    options.skip_bad = true;
    add_images("skip/a", 6);
    add_images("skip/b", 9);
    add_images("skip/z", 5);
    whet_dataset *data[2];
    OK(whet_dataset_open(&data[0], scratch_path("skip").text, NULL));
    char *photo;
    size_t size;
    OK(wh_file_read(data_path("images/jpeg/flower.jpg").text, SIZE_MAX, &photo, &size));
    write_file(scratch_path("skip/b/cut.jpg").text, photo, size - 100);
    free(photo);
    write_file(scratch_path("skip/a/empty.png").text, "", 0);
    write_file(scratch_path("skip/only bad/x.heic").text, "\0\0\0\30ftypheic", 12);
    CHECK(symlink("nowhere", scratch_path("skip/b/gone.jpg").text) == 0);
    OK(whet_dataset_open(&data[1], scratch_path("skip").text, &options));
    for (size_t i = 0; i < WH_COUNT(reasons); i++)
        CHECK(strstr(whet_dataset_skipped(data[1], i), reasons[i]));
    assert_null(whet_dataset_skipped(data[1], WH_COUNT(reasons)));
    assert_int_equal(wh_dataset_fingerprint(data[0]), wh_dataset_fingerprint(data[1]));
    wh_loader_plan plans[] = {plan_for(data[0], true), plan_for(data[1], true)};
    assert_int_equal(digest(&plans[0]), digest(&plans[1]));
    whet_dataset_free(data[0]);
    whet_dataset_free(data[1]);
}

static void choose_top_left(wh_view *view)
{
    view->box = (wh_box){0, 0, 8, 8};
}

static void a_crop_does_not_hide_that_a_jpeg_is_cut_short(void **state)
{
    char *photo;
    size_t size;
    whet_image *image;
    wh_view view = {.choose = choose_top_left};
    OK(wh_file_read(data_path("images/jpeg/flower.jpg").text, SIZE_MAX, &photo, &size));
    OK(wh_image_decode(&image, photo, size, &view));
    CHECK(image->width <= 32 && image->height == 8);
    whet_image_free(image);
    FAILS(wh_image_decode(&image, photo, size - 100, &view), WHET_BAD_FILE, "damaged");
    free(photo);
}

TEST_MAIN(cmocka_unit_test(neither_the_cache_nor_decoding_a_crop_changes_a_pixel),
          cmocka_unit_test(nor_do_they_where_images_are_turned_and_drawn_twice),
          cmocka_unit_test(the_cache_spares_the_files_and_keeps_to_its_limit),
          cmocka_unit_test(deep_grey_images_are_cached_as_they_are),
          cmocka_unit_test(bytes_in_a_batch_of_floats_keep_their_values),
          cmocka_unit_test(jpegs_are_reduced_only_for_random_crops_unless_asked),
          cmocka_unit_test(a_reduced_jpeg_shows_the_same_crop),
          cmocka_unit_test(shards_of_recordio_add_up_to_the_shuffled_whole),
          cmocka_unit_test(callbacks_give_the_batches_that_files_give),
          cmocka_unit_test(a_callbacks_mistakes_are_named),
          cmocka_unit_test(skipping_bad_images_gives_the_run_that_there_is_without_them),
          cmocka_unit_test(a_crop_does_not_hide_that_a_jpeg_is_cut_short))
