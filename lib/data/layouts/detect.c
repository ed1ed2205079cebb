/* Opens a data set on disk: finds which layout it has, and calls that reader. */
#include "data/layouts/layouts.h"
#include "data/layouts/opening.h"

static whet_status read_file(const whet_dataset *dataset, const wh_sample *sample,
                             wh_example *example)
{
    return wh_image_load(&example->image, sample->path, example->view);
}

static whet_status open_layout(whet_dataset *dataset, const char *path,
                               const whet_dataset_options *options, wh_listing *root)
{
    static const struct {
        const char *ending;
        whet_status (*open)(whet_dataset *dataset, const char *const *paths);
    } kinds[] = {{".rec", wh_open_records}, {".csv", wh_open_lists}, {".tsv", wh_open_lists}};
    const char *kept = wh_pool_text(&dataset->pool, path);
    if (!kept)
        return WHET_OUT_OF_MEMORY;
    for (size_t i = 0; i < WH_COUNT(kinds); i++)
        if (wh_is_file(path) && wh_has_ending(path, kinds[i].ending))
            return kinds[i].open(dataset, (const char *[]){kept, NULL});

    WH_TRY(wh_list_directory(dataset, path, root));
    WH_TRY(wh_open_masks(dataset, root, options->ignore_label));
    if (dataset->splits[0].count + dataset->splits[1].count > 0)
        return WHET_OK;
    for (size_t i = 0; i < WH_COUNT(kinds); i++) {
        const char *files[] = {wh_find_named(&root->others, wh_split_names[0], kinds[i].ending),
                               wh_find_named(&root->others, wh_split_names[1], kinds[i].ending)};
        if (files[0] || files[1])
            return kinds[i].open(dataset, files);
    }
    return wh_open_class_folders(dataset, path, root);
}

whet_status whet_dataset_open(whet_dataset **out, const char *path,
                              const whet_dataset_options *options)
{
    WH_CLEAR_OUT(out);
    WH_NOT_NULL(path);
    whet_dataset *dataset;
    whet_dataset_options known;
    WH_TRY(wh_dataset_start(&dataset, &known, options));
    dataset->read = read_file;
    wh_listing root = {0};
    whet_status status = open_layout(dataset, path, &known, &root);
    wh_listing_release(&root);
    return wh_dataset_finish(out, dataset, &known, status);
}
