/* Turning the pixels of masks into classes. */
#include "data/layouts/masks/code.h"

#include <stdio.h>

static int channel_of(uint32_t value, int channel, bool deep)
{
    return (int)(value & WH_COLOURED ? value >> 8 * channel & 0xff : deep ? value >> 8 : value);
}

int wh_value_distance(uint32_t a, uint32_t b, bool deep)
{
    int distance = 0;
    for (int i = 0; i < 3 && a != b; i++)
        distance = WH_MAX(distance, abs(channel_of(a, i, deep) - channel_of(b, i, deep)));
    return distance;
}

wh_value_name wh_name_value(uint32_t value)
{
    wh_value_name name;
    snprintf(name.text, sizeof name.text, value & WH_COLOURED ? "#%06x" : "%u", value & 0xffffff);
    return name;
}

void wh_read_values(uint32_t *values, const wh_decoded *mask, int row, bool by_colour)
{
    const whet_image *image = mask->image;
    const uint8_t *bytes = wh_image_row(image, row);
    for (int x = 0; x < image->width; x++) {
        if (image->format != WHET_PIXEL_GREY) {
            values[x] = wh_value_of_colour((uint32_t)(bytes[0] << 16 | bytes[1] << 8 | bytes[2]));
            bytes += 3;
            continue;
        }
        uint16_t value = bytes[x];
        if (image->dtype == WHET_U16)
            memcpy(&value, bytes + sizeof value * (size_t)x, sizeof value);
        values[x] = by_colour && mask->palette_size
                        ? wh_value_of_colour(mask->palette[value & 0xff])
                        : value;
    }
}

static int by_value(const void *value, const void *level)
{
    uint32_t a = *(const uint32_t *)value;
    uint32_t b = ((const wh_mask_level *)level)->value;
    return (a > b) - (a < b);
}

/* Between more than two levels, a blend could be of any pair, so it is left out. */
static int class_of_blend(const wh_mask_code *code, uint32_t value)
{
    int class = WH_IGNORED;
    int nearest = code->count > 2 ? WH_NEAR : UINT8_MAX;
    for (size_t i = 0; i < code->count; i++) {
        int distance = wh_value_distance(value, code->levels[i].value, code->deep);
        if (distance <= nearest) {
            nearest = distance;
            class = code->levels[i].class;
        }
    }
    return class;
}

int wh_class_of_value(const whet_dataset *dataset, uint32_t value)
{
    const wh_mask_code *code = dataset->mask_code;
    if ((int64_t)value == dataset->ignore_label)
        return WH_IGNORED;
    if (!code)
        return value < dataset->classes.count ? (int)value : -1;
    const wh_mask_level *level =
        bsearch(&value, code->levels, code->count, sizeof *level, by_value);
    return level ? level->class : code->soft ? class_of_blend(code, value) : -1;
}

whet_status wh_refuse_value(const whet_dataset *dataset, const char *name, uint32_t value)
{
    if (dataset->mask_code || (value & WH_COLOURED))
        return WH_FAIL(WHET_BAD_FILE, "%s holds %s, which is no class's", name,
                       wh_name_value(value).text);
    return WH_FAIL(WHET_BAD_FILE,
                   "%s holds the value %u, and the classes are 0 to %zu; if it marks pixels to "
                   "leave out, pass --ignore-label %u (in C, ignore_label)",
                   name, value, dataset->classes.count - 1, value);
}

static whet_status classify_rows(const whet_image *out, const whet_dataset *dataset,
                                 const char *name, const wh_decoded *mask, int orientation,
                                 uint32_t *values)
{
    int width = mask->image->width;
    int height = mask->image->height;
    for (int y = 0; y < height; y++) {
        wh_read_values(values, mask, y, dataset->mask_code && dataset->mask_code->by_colour);
        wh_box first = wh_box_upright((wh_box){0, y, 1, 1}, orientation, width, height);
        wh_box second = wh_box_upright((wh_box){1, y, 1, 1}, orientation, width, height);
        ptrdiff_t step = (ptrdiff_t)(second.y - first.y) * out->width + second.x - first.x;
        uint16_t *classes = wh_mask_row(out, first.y) + first.x;
        for (int x = 0, class = 0; x < width; x++) {
            if (x == 0 || values[x] != values[x - 1])
                class = wh_class_of_value(dataset, values[x]);
            if (class < 0)
                return wh_refuse_value(dataset, name, values[x]);
            classes[x * step] = (uint16_t) class;
        }
    }
    return WHET_OK;
}

whet_status wh_classify_mask(whet_image **out, const whet_dataset *dataset, const char *name,
                             const wh_decoded *mask, int orientation)
{
    int width = mask->image->width;
    int height = mask->image->height;
    wh_box whole = wh_box_upright((wh_box){0, 0, width, height}, orientation, width, height);
    WH_TRY(wh_image_create(out, whole.width, whole.height, WHET_PIXEL_GREY, WHET_U16));
    uint32_t *values;
    WH_NEW(values, (size_t)width);
    whet_status status = classify_rows(*out, dataset, name, mask, orientation, values);
    free(values);
    return status;
}

int wh_ignore_label(const whet_dataset *dataset, int option)
{
    int usual = dataset->classes.count > WH_USUAL_IGNORE_LABEL ? WH_IGNORED : WH_USUAL_IGNORE_LABEL;
    return option < 0 ? usual : option;
}
