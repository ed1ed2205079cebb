/* Recognising masks by what they show. Classes often number their images alike, so the same names
 * in two folders are no proof; but of two classes, one is not photos and the other plain shapes. */
#include "data/layouts/masks/unnamed.h"

enum { MOST_FOLDERS = 6, SAMPLES = 5 };

static bool have_same_stems(const wh_folder *a, const wh_folder *b)
{
    if (a->images.count == 0 || a->images.count != b->images.count)
        return false;
    for (size_t i = 0; i < a->images.count; i++) {
        const char *name = wh_last_part(a->images.items[i]);
        size_t length = wh_stem_length(name);
        if (strncmp(name, wh_last_part(b->images.items[i]), length) != 0)
            return false;
    }
    return true;
}

/* The share of pixels that differ from the one on their left. */
static double share_of_edges(const whet_image *image)
{
    size_t edges = 0;
    size_t size = wh_pixel_size(image);
    for (int y = 0; y < image->height; y++) {
        const uint8_t *row = wh_image_row(image, y);
        for (size_t x = 1; x < (size_t)image->width; x++)
            edges += memcmp(row + size * x, row + size * (x - 1), size) != 0;
    }
    return (double)edges / image->width / image->height;
}

/* An image that cannot be read is reported when it is used. */
static bool holds_masks_of(const wh_folder *masks, const wh_folder *images)
{
    bool fits = true;
    bool has_shapes = false;
    for (size_t i = 0; fits && i < images->images.count; i += 1 + images->images.count / SAMPLES) {
        whet_image *mask = NULL;
        whet_image *image = NULL;
        fits = wh_image_load(&mask, masks->images.items[i], NULL) == WHET_OK &&
               share_of_edges(mask) < 0.15 &&
               wh_image_load(&image, images->images.items[i], NULL) == WHET_OK &&
               mask->width == image->width && mask->height == image->height &&
               share_of_edges(image) > 0.3;
        has_shapes |= fits && share_of_edges(mask) > 0;
        whet_image_free(mask);
        whet_image_free(image);
    }
    return fits && has_shapes;
}

whet_status wh_refuse_unnamed_masks(const wh_folder *folder)
{
    size_t count = folder->folders.count <= MOST_FOLDERS ? folder->folders.count : 0;
    for (size_t i = 0; i < count * count; i++) {
        const wh_folder *images = folder->folders.items[i / count];
        const wh_folder *masks = folder->folders.items[i % count];
        if (images != masks && have_same_stems(images, masks) && holds_masks_of(masks, images))
            return WH_FAIL(WHET_BAD_FILE,
                           "%s seems to hold the masks of %s; if so, pass --labels %s (in C, "
                           "labels), and if the folders are classes, --task classify",
                           masks->path, images->path, wh_last_part(masks->path));
    }
    return WHET_OK;
}
