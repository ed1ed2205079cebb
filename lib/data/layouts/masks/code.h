/* How the pixels of a data set's masks stand for classes, whether they come from files or
 * callbacks.
 */
#ifndef WH_DATA_MASK_CODE_H
#define WH_DATA_MASK_CODE_H

#include "data/dataset.h"

enum { WH_USUAL_IGNORE_LABEL = 255, WH_MAX_MASK_CLASSES = 4096 };

/* A pixel's value is a grey level or a palette's index, or this bit and 0xRRGGBB. */
enum { WH_COLOURED = 1 << 24 };

/* A pixel of a soft edge that is this near to a class's value, in each channel, is of that class.
 */
enum { WH_NEAR = 24 };

static inline uint32_t wh_value_of_colour(uint32_t rgb)
{
    return rgb == (rgb & 0xff) * 0x010101U ? rgb & 0xff : rgb | WH_COLOURED;
}

/* The largest difference in any channel, on a scale of 255. `deep` says that greys have 16 bits. */
int wh_value_distance(uint32_t a, uint32_t b, bool deep);

/* A number, or "#rrggbb". */
typedef struct wh_value_name {
    char text[12];
} wh_value_name;
wh_value_name wh_name_value(uint32_t value);

/* Gives a row of a mask as values. With `by_colour`, a palette's colours replace its indices. */
void wh_read_values(uint32_t *values, const wh_decoded *mask, int row, bool by_colour);

typedef struct wh_mask_level {
    uint32_t value;
    uint16_t class; /* or WH_IGNORED */
} wh_mask_level;

/* For masks that do not simply hold class numbers. */
typedef struct wh_mask_code {
    bool by_colour;
    bool deep;
    bool soft; /* values between the levels are blends of them */
    size_t count;
    wh_mask_level *levels; /* sorted by value */
} wh_mask_code;

/* A value's class, WH_IGNORED, or -1 if it stands for nothing. */
int wh_class_of_value(const whet_dataset *dataset, uint32_t value);

/* The error for such a value. `name` is the mask's. */
whet_status wh_refuse_value(const whet_dataset *dataset, const char *name, uint32_t value);

/* Makes a packed u16 image of a mask's classes, turned by an EXIF orientation. */
whet_status wh_classify_mask(whet_image **out, const whet_dataset *dataset, const char *name,
                             const wh_decoded *mask, int orientation);

/* The option's value, or for a negative one the default that suits the named classes. */
int wh_ignore_label(const whet_dataset *dataset, int option);

#endif
