/* Pairs images with masks. A file's key is its path without the words for splits and contents, so
 * images/train/a.jpg, train_masks/a.png and train/a_mask.png all have the same one. */
#include "data/layouts/masks/pairs.h"

#include "core/random.h"
#include "core/search.h"

#include <strings.h>

/* What a folder's path says of the files in it. */
typedef struct place {
    uint64_t key;
    int split;
    const wh_folder *top; /* the folder that names their content; NULL if none does */
    wh_content content;
} place;

/* A mask is known by up to three forms of its name, from the closest on. */
enum { SAME_STEM, SAME_SUBJECT, WITHOUT_SUFFIX, FORMS };

typedef struct mask_name {
    uint64_t key; /* first, for wh_lower_bound */
    const char *path;
    const wh_folder *folder;
    int rank;
} mask_name;

typedef struct pairing {
    wh_reading *reading;
    bool by_suffix; /* masks lie among their images */
    WH_LIST(mask_name) names;
    size_t masks;
    size_t paired;
    const wh_folder *mask_folder;  /* the first with masks in it, */
    const wh_folder *image_folder; /* and the first that is named for its images */
    bool has_usual_images;         /* pairs were found in images/ */
    unsigned splits;               /* a bit for each with pairs, the first for WH_NO_SPLIT */
    const wh_folder *home;
} pairing;

static bool is_called(const wh_folder *folder, const char *name)
{
    return folder && strcasecmp(wh_last_part(folder->path), name) == 0;
}

/* The outermost folder that names a content decides: images/mask/ holds images of masks. */
static place place_of(const pairing *job, const wh_folder *folder)
{
    const char *asked = job->reading->options->labels;
    place found = {.split = wh_split_of(folder)};
    for (const wh_folder *at = folder; at->parent; at = at->parent) {
        bool is_asked = asked && is_called(at, asked);
        if (is_asked || (at->name.content && !(found.top && at->name.rest) &&
                         wh_only_folder(at->parent) != at)) {
            found.top = at;
            found.content = is_asked ? WH_MASKS : at->name.content;
        }
    }
    for (const wh_folder *at = folder; at->parent; at = at->parent) {
        /* With --labels, the images' folder may be called anything, and so may not count. */
        bool is_twin =
            asked && !is_called(at, asked) && at->images.count && wh_find_folder(at->parent, asked);
        if (is_twin || (asked && is_called(at, asked)))
            continue;
        if (at == found.top)
            found.key += at->name.rest;
        else if (!wh_is_layout_name(&at->name) ||
                 (at->name.split == WH_NO_SPLIT && at->name.content != found.content))
            found.key = wh_hash_text(found.key, wh_last_part(at->path));
    }
    return found;
}

static uint64_t key_of(const place *where, int split, bool exact, uint64_t name)
{
    return wh_mix(wh_mix(wh_mix(where->key, (uint64_t)split), exact), name);
}

/* The length of "0001" in "0001_L", or 0. A last part that is a number is no suffix. */
static size_t length_without_suffix(const char *name, size_t length)
{
    size_t start = length;
    while (start > 0 && !strchr("_-. ", name[start - 1]))
        start--;
    return start > 1 && strspn(name + start, "0123456789") < length - start ? start - 1 : 0;
}

/* The length of the stem without the suffix that --labels names, or 0. */
static size_t length_without_asked(const pairing *job, const char *name, size_t length)
{
    const char *asked = job->reading->options->labels;
    size_t size = asked ? strlen(asked) : 0;
    return size && size < length && strncasecmp(name + length - size, asked, size) == 0
               ? length - size
               : 0;
}

static bool is_mask(const pairing *job, const place *where, const char *name)
{
    if (!job->by_suffix)
        return where->content == WH_MASKS;
    size_t length = wh_stem_length(name);
    return length_without_asked(job, name, length) ||
           wh_read_name(name, length).content == WH_MASKS;
}

static whet_status add_mask(pairing *job, const wh_folder *folder, const place *where,
                            const char *path)
{
    const char *asked = job->reading->options->labels;
    const char *name = wh_last_part(path);
    size_t length = wh_stem_length(name);
    size_t shorter = length_without_asked(job, name, length);
    if (asked && !shorter && !is_called(where->top, asked))
        return WHET_OK;
    if (!shorter && !job->by_suffix)
        shorter = length_without_suffix(name, length);
    uint64_t forms[FORMS] = {wh_hash(0, name, length), wh_read_name(name, length).subject,
                             wh_read_name(name, shorter).subject};
    for (int form = job->by_suffix; form < (shorter ? FORMS : WITHOUT_SUFFIX); form++) {
        int rank = 2 * is_called(where->top, "masks") + wh_has_ending(name, ".png");
        mask_name entry = {key_of(where, where->split, form == SAME_STEM, forms[form]), path,
                           folder, 2 * rank + (form != WITHOUT_SUFFIX)};
        if (!WH_PUSH(job->names, entry))
            return WHET_OUT_OF_MEMORY;
    }
    job->masks++;
    job->mask_folder = job->mask_folder ? job->mask_folder : folder;
    return WHET_OK;
}

static whet_status add_masks(void *user, wh_folder *folder)
{
    pairing *job = user;
    if (folder->images.count == 0)
        return WHET_OK;
    place where = place_of(job, folder);
    if (where.content == WH_IMAGES && !where.top->name.rest && !job->image_folder)
        job->image_folder = folder;
    for (size_t i = 0; i < folder->images.count; i++)
        if (is_mask(job, &where, wh_last_part(folder->images.items[i])))
            WH_TRY(add_mask(job, folder, &where, folder->images.items[i]));
    return WHET_OK;
}

static int by_key(const void *left, const void *right)
{
    const mask_name *a = left;
    const mask_name *b = right;
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    return a->rank != b->rank ? b->rank - a->rank : strcmp(a->path, b->path);
}

static const mask_name *first_with(const pairing *job, uint64_t key)
{
    size_t low = wh_lower_bound(job->names.items, job->names.count, sizeof(mask_name), key);
    return low < job->names.count && job->names.items[low].key == key ? &job->names.items[low]
                                                                      : NULL;
}

/* The masks of all splits may lie together. */
static const mask_name *find_mask(const pairing *job, const place *where, const char *name)
{
    size_t length = wh_stem_length(name);
    for (int attempt = 0; attempt < 4; attempt++) {
        bool exact = attempt % 2 == 0;
        uint64_t form = exact ? wh_hash(0, name, length) : wh_read_name(name, length).subject;
        const mask_name *found =
            first_with(job, key_of(where, attempt < 2 ? where->split : WH_NO_SPLIT, exact, form));
        if (found)
            return found;
    }
    return NULL;
}

static size_t count_pairs(const pairing *job, const wh_folder *folder, const place *where)
{
    size_t count = 0;
    for (size_t i = 0; i < folder->images.count; i++) {
        const char *name = wh_last_part(folder->images.items[i]);
        count += !is_mask(job, where, name) && find_mask(job, where, name);
    }
    return count;
}

static whet_status note_pairs(void *user, wh_folder *folder)
{
    pairing *job = user;
    place where = place_of(job, folder);
    size_t count = count_pairs(job, folder, &where);
    job->paired += count;
    job->splits |= (unsigned)(count > 0) << (where.split + 1);
    job->has_usual_images |= count && is_called(where.top, "images");
    return WHET_OK;
}

static whet_status add_pair(pairing *job, const place *where, const char *image, bool needs_mask)
{
    whet_dataset *dataset = job->reading->dataset;
    const mask_name *mask = find_mask(job, where, wh_last_part(image));
    const mask_name *next =
        mask && mask + 1 < job->names.items + job->names.count ? mask + 1 : NULL;
    if (next && next->key == mask->key && next->rank / 2 == mask->rank / 2 &&
        next->path != mask->path && (next->rank == mask->rank || next->folder != mask->folder))
        return WH_FAIL(WHET_BAD_FILE,
                       "the mask of %s could be %s or %s; name the folder or suffix of the right "
                       "ones with --labels (in C, labels)",
                       image, mask->path, next->path);
    if (!mask && !needs_mask)
        return WHET_OK;
    if (!mask && !dataset->skip_bad)
        return WH_FAIL(WHET_BAD_FILE,
                       "%s has no mask of its name, as others have in %s; add one, all black if it "
                       "shows only background, or pass --skip-bad (in C, skip_bad)",
                       image, job->mask_folder->path);
    if (mask && !job->home)
        job->home = mask->folder;
    wh_sample sample = {.path = image, .mask = mask ? mask->path : NULL};
    dataset->has_training_split |= where->split == WHET_SPLIT_TRAIN;
    return WH_PUSH(dataset->splits[WH_MAX(where->split, WHET_SPLIT_TRAIN)], sample)
               ? WHET_OK
               : WHET_OUT_OF_MEMORY;
}

static whet_status add_pairs(void *user, wh_folder *folder)
{
    pairing *job = user;
    place where = place_of(job, folder);
    bool is_named = where.content == WH_IMAGES && !where.top->name.rest;
    bool is_aside = (where.split == WH_NO_SPLIT && (job->splits & 1U << (WHET_SPLIT_TRAIN + 1))) ||
                    (job->has_usual_images && !is_called(where.top, "images"));
    if (is_aside || (!is_named && count_pairs(job, folder, &where) == 0))
        return WHET_OK;
    /* A folder that could not be explored must not pass for an empty one. */
    WH_TRY(wh_walk(&job->reading->tree, folder, NULL, NULL));
    /* Pascal VOC has masks for only some of its photos. */
    bool needs_masks = where.split != WHET_SPLIT_TEST && !is_called(where.top, "JPEGImages");
    for (size_t i = 0; i < folder->images.count; i++)
        if (!is_mask(job, &where, wh_last_part(folder->images.items[i])))
            WH_TRY(add_pair(job, &where, folder->images.items[i], needs_masks));
    return WHET_OK;
}

/* Reading a million names takes seconds. Masks among the images are a good share of the files, so a
 * few neighbours from each folder show whether there are any. */
static bool may_have_suffixes(const pairing *job)
{
    enum { PLACES = 8, NEIGHBOURS = 3 };
    const wh_tree *tree = &job->reading->tree;
    for (size_t i = 0; i < tree->all.count; i++) {
        const wh_text_list *images = &tree->all.items[i]->images;
        for (size_t start = 0; start < images->count; start += NEIGHBOURS + images->count / PLACES)
            for (size_t j = start; j < WH_MIN(start + NEIGHBOURS, images->count); j++)
                if (is_mask(job, &(place){0}, wh_last_part(images->items[j])))
                    return true;
    }
    return false;
}

static whet_status find_pairs(pairing *job)
{
    wh_tree *tree = &job->reading->tree;
    if (job->by_suffix && !may_have_suffixes(job))
        return WHET_OK;
    WH_TRY(wh_explore(tree, tree->root, add_masks, job));
    if (job->names.count == 0)
        return WHET_OK;
    qsort(job->names.items, job->names.count, sizeof *job->names.items, by_key);
    WH_TRY(wh_explore(tree, tree->root, note_pairs, job));
    const wh_folder *top = place_of(job, job->mask_folder).top;
    bool is_plain = !job->by_suffix && job->image_folder && top && !top->name.rest;
    if (is_plain && job->paired == 0)
        return WH_FAIL(
            WHET_BAD_FILE,
            "no image in %s has a mask of its name in %s; a.jpg goes with a.png or "
            "a_mask.png. If these folders are classes, pass --task classify (in C, task)",
            job->image_folder->path, job->mask_folder->path);
    if (job->splits == 1U << (WHET_SPLIT_TEST + 1) && wh_find_folder(tree->root, "train"))
        return WH_FAIL(WHET_UNSUPPORTED,
                       "only the test images of %s have masks, as in data for anomaly detection, "
                       "which --task anomaly (in C, task) reads; to learn the classes in train/, "
                       "pass --task classify",
                       tree->root->path);
    /* An image may have several kinds of mask, but a few chance pairs make no layout. */
    size_t images = 0;
    for (size_t i = 0; i < tree->all.count; i++)
        images += tree->all.items[i]->images.count;
    if (!is_plain && (4 * job->paired < job->masks || (job->by_suffix && 8 * job->paired < images)))
        return WHET_OK;
    return wh_explore(tree, tree->root, add_pairs, job);
}

whet_status wh_pair_masks(wh_reading *reading, const wh_folder **home)
{
    whet_status status = WHET_OK;
    *home = NULL;
    for (int by_suffix = 0; status == WHET_OK && !*home && by_suffix < 2; by_suffix++) {
        pairing job = {.reading = reading, .by_suffix = by_suffix};
        status = find_pairs(&job);
        *home = job.home;
        free(job.names.items);
    }
    return status;
}
