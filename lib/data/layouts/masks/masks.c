/* Segmentation data: images paired with masks, whose meaning is decided from all of them. */
#include "data/layouts/masks/levels.h"
#include "data/layouts/masks/pairs.h"

/* A mask is turned by its own EXIF tag, unless its size shows that it has been already. */
static whet_status fit_mask(wh_example *example, const whet_dataset *dataset, const char *name,
                            const wh_decoded *mask)
{
    const whet_image *image = example->image;
    int width = mask->image->width;
    int height = mask->image->height;
    bool fits = width == image->width && height == image->height;
    bool fits_across = width == image->height && height == image->width;
    bool quarter = mask->orientation >= WH_FIRST_QUARTER_TURN;
    if (!fits && !(fits_across && quarter))
        return WH_FAIL(WHET_BAD_FILE, "%s is %dx%d, and its image, turned upright, is %dx%d", name,
                       width, height, image->width, image->height);
    return wh_classify_mask(&example->mask, dataset, name, mask,
                            quarter && !fits_across ? 0 : mask->orientation);
}

static whet_status read_pair(const whet_dataset *dataset, const wh_sample *sample,
                             wh_example *example)
{
    if (!sample->mask)
        return WH_FAIL(WHET_BAD_FILE, "%s has no mask", sample->path);
    WH_TRY(wh_image_load(&example->image, sample->path, NULL));
    wh_decoded mask = {0};
    whet_status status = wh_mask_load(&mask, sample->mask);
    if (status == WHET_OK)
        status = fit_mask(example, dataset, sample->mask, &mask);
    whet_image_free(mask.image);
    return status;
}

/* Some tools draw a mask on the upright image, and some on the stored one. Only a quarter turn of
 * an oblong shows which. */
static whet_status check_turn(const whet_dataset *dataset, const wh_mask_summary *mask,
                              wh_name_list *doubtful)
{
    int turn = WH_MAX(mask->image_orientation, 1);
    int own = WH_MAX(mask->orientation, 1);
    if (mask->count == 0 || turn == own)
        return WHET_OK;
    if (WH_MAX(turn, own) < WH_FIRST_QUARTER_TURN || mask->width == mask->height) {
        wh_list_name(doubtful, wh_short_path(dataset, mask->sample->mask));
        return WHET_OK;
    }
    if (own != 1 || dataset->skip_bad)
        return WHET_OK;
    wh_view view = {.choose = wh_choose_smallest};
    whet_image *image = NULL;
    WH_TRY(wh_image_load(&image, mask->sample->path, &view));
    bool across = (view.reducible ? view.height : image->height) == mask->width &&
                  (view.reducible ? view.width : image->width) == mask->height;
    whet_image_free(image);
    return across ? WH_FAIL(WHET_BAD_FILE,
                            "%s fits %s as that is stored, but the image's EXIF tag turns it by a "
                            "quarter; turn the mask too, or take the tag off the image",
                            mask->sample->mask, mask->sample->path)
                  : WHET_OK;
}

static whet_status check_turns(whet_dataset *dataset, const wh_survey *survey)
{
    wh_name_list doubtful = {0};
    for (size_t i = 0; i < survey->mask_count; i++)
        WH_TRY(check_turn(dataset, &survey->masks[i], &doubtful));
    if (doubtful.count == 0)
        return WHET_OK;
    return wh_warn(dataset,
                   "these masks lack the EXIF turn of their images: %s. That is right if they were "
                   "drawn on the upright images; if not, take the tags off the images",
                   doubtful.text);
}

/* Gives each sample the classes in its mask as labels, so that they can be counted. */
static whet_status label_samples(whet_dataset *dataset, const wh_survey *survey)
{
    uint64_t ignored = 0;
    dataset->class_pixels =
        wh_pool_allocate(&dataset->pool, dataset->classes.count, sizeof(double));
    if (!dataset->class_pixels)
        return WHET_OUT_OF_MEMORY;
    for (size_t i = survey->mask_count; i-- > 0;) {
        const wh_mask_summary *mask = &survey->masks[i];
        for (size_t j = 0; j < mask->count; j++) {
            int class = wh_class_of_value(dataset, mask->values[j].value);
            if (class < 0)
                return wh_refuse_value(dataset, mask->sample->mask, mask->values[j].value);
            if (class == WH_IGNORED) {
                ignored += mask->values[j].pixels;
                continue;
            }
            if (i < dataset->splits[WHET_SPLIT_TRAIN].count)
                dataset->class_pixels[class] += (double)mask->values[j].pixels;
            WH_TRY(wh_add_label(dataset, mask->sample, class));
        }
        if (mask->count) {
            bool across = mask->orientation >= WH_FIRST_QUARTER_TURN &&
                          mask->orientation == mask->image_orientation;
            dataset->mask_size[across] = mask->width;
            dataset->mask_size[!across] = mask->height;
        }
    }
    if (ignored == 0)
        return WHET_OK;
    if (ignored == survey->pixels)
        return wh_warn(dataset,
                       "all pixels of the masks are ignored, as they hold %s; if that is a class, "
                       "pick another value with --ignore-label (in C, ignore_label)",
                       wh_name_value(survey->values[0].value).text);
    double share = 100 * (double)ignored / (double)survey->pixels;
    return dataset->mask_code ? wh_note(dataset, "%.2g%% of the pixels are ignored", share)
                              : wh_note(dataset, "%.2g%% of the pixels hold %d, and are ignored",
                                        share, dataset->ignore_label);
}

/* Moves the samples that a file names from `all` to a split. */
static whet_status take_named(wh_reading *reading, wh_sample_list *all, json_t *places,
                              const char *path, int split)
{
    char *text;
    char *rest;
    WH_TRY(wh_read_text(&text, path, reading->options->encoding));
    bool added = true;
    for (char *name = strtok_r(text, " \r\n", &rest); name; name = strtok_r(NULL, " \r\n", &rest)) {
        const json_t *place = json_object_get(places, name);
        wh_sample *sample = place ? &all->items[json_integer_value(place)] : NULL;
        if (!sample || !sample->path)
            continue;
        added &= WH_PUSH(reading->dataset->splits[split], *sample);
        sample->path = NULL;
    }
    free(text);
    return added ? wh_mark_used(reading, path) : WHET_OUT_OF_MEMORY;
}

/* Pascal VOC lists its splits in ImageSets/Segmentation/. */
static whet_status split_as_voc(wh_reading *reading, const wh_folder *home)
{
    static const char *const names[WH_SPLITS] = {"train.txt", "val.txt", "test.txt"};
    whet_dataset *dataset = reading->dataset;
    const wh_folder *sets =
        wh_find_folder(wh_find_folder(home->parent, "ImageSets"), "Segmentation");
    wh_sample_list all = dataset->splits[WHET_SPLIT_TRAIN];
    if (!wh_find_file(sets, names[0]) || all.count < wh_sample_count(dataset))
        return WHET_OK;
    dataset->splits[WHET_SPLIT_TRAIN] = (wh_sample_list){0};
    dataset->has_training_split = true;
    json_t *places = json_object();
    whet_status status = WHET_OK;
    for (size_t i = 0; status == WHET_OK && i < all.count; i++) {
        char stem[NAME_MAX + 1];
        const char *name = wh_last_part(all.items[i].path);
        snprintf(stem, sizeof stem, "%.*s", (int)wh_stem_length(name), name);
        if (json_object_set_new_nocheck(places, stem, json_integer((json_int_t)i)) != 0)
            status = WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
    }
    for (int split = 0; status == WHET_OK && split < WH_SPLITS; split++)
        if (wh_find_file(sets, names[split]))
            status = take_named(reading, &all, places, wh_find_file(sets, names[split]), split);
    json_decref(places);
    free(all.items);
    if (status == WHET_OK && wh_sample_count(dataset) == 0)
        return WH_FAIL(WHET_BAD_FILE, "the lists in %s name no image that has a mask", sets->path);
    return status;
}

static whet_status understand(wh_reading *reading, const wh_folder *home, wh_legend *legend,
                              wh_survey *survey)
{
    whet_dataset *dataset = reading->dataset;
    WH_TRY(split_as_voc(reading, home));
    const wh_sample *example = NULL;
    for (int split = 0; split < WH_SPLITS; split++)
        for (size_t i = 0; !example && i < dataset->splits[split].count; i++)
            example =
                dataset->splits[split].items[i].mask ? &dataset->splits[split].items[i] : NULL;
    if (example)
        WH_TRY(wh_note(dataset, "%s has the mask %s", wh_short_path(dataset, example->path),
                       wh_short_path(dataset, example->mask)));
    WH_TRY(wh_read_legend(legend, reading, home));
    WH_TRY(wh_survey_masks(survey, dataset, reading->options->threads));
    WH_TRY(wh_choose_mask_code(dataset, survey, legend, reading->options->ignore_label));
    WH_TRY(check_turns(dataset, survey));
    return label_samples(dataset, survey);
}

whet_status wh_read_masks(wh_reading *reading, wh_folder *level)
{
    whet_dataset *dataset = reading->dataset;
    bool is_usual = wh_find_folder(level, "masks") ||
                    wh_find_folder(wh_find_folder(level, "train training"), "masks");
    bool has_list = wh_find_file(level, "train.csv train.tsv train.rec");
    /* The pairs are sought from the root, so once is enough. */
    if (level->parent || reading->file ||
        (has_list && !is_usual && !wh_task_of(dataset->task)->masks))
        return WHET_OK;
    const wh_folder *home;
    WH_TRY(wh_pair_masks(reading, &home));
    if (!home)
        return WHET_OK;
    dataset->task = WHET_TASK_SEGMENT;
    dataset->classes_are_listed = true;
    dataset->read = read_pair;
    if (wh_find_folder(home->parent, "Annotations") && wh_find_folder(home->parent, "JPEGImages"))
        WH_TRY(wh_note(dataset, "to learn the boxes in Annotations/, pass --task detect"));
    wh_legend legend = {0};
    wh_survey survey = {0};
    whet_status status = understand(reading, home, &legend, &survey);
    wh_survey_release(&survey);
    free(legend.entries.items);
    return status;
}
