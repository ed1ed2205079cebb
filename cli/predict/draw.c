/* Drawing an image, heat on it, and boxes with their labels in stb's line font; and writing
 * pictures. */
#include "predict.h"

#include <math.h>
#include <png.h>

#pragma GCC diagnostic ignored "-Wunused-function"
#include <stb_easy_font.h>

enum { MOST_LETTERS = 48, MOST_STROKES = 16 * MOST_LETTERS, LINE_HEIGHT = 11 };

typedef struct canvas {
    uint8_t *pixels;
    int width;
    int height;
    int pen; /* a stroke's width, which grows with the photo */
} canvas;

int write_png(const char *path, const whet_image *image, const void *pixels, unsigned format,
              const uint8_t *palette)
{
    png_image png = {.version = PNG_IMAGE_VERSION,
                     .width = (png_uint_32)image->width,
                     .height = (png_uint_32)image->height,
                     .format = format,
                     .flags = PNG_IMAGE_FLAG_FAST,
                     .colormap_entries = palette ? 256 : 0};
    return png_image_write_to_file(&png, path, 0, pixels, 0, palette)
               ? EXIT_DONE
               : failure("cannot write %s: %s", path, png.message);
}

/* A decoded image, under the levels that the model sees it with. */
void draw_image(uint8_t *rgb, const whet_image *image, const whet_model *model)
{
    whet_preprocessing input;
    whet_preprocessing_init(&input, sizeof input);
    whet_model_get_preprocessing(model, &input);
    bool has_levels =
        input.levels[0] < input.levels[1] && (image->dtype != WHET_U8 || input.levels[1] <= 255);
    double black = has_levels ? input.levels[0] : image->black;
    double gain = 255 / ((has_levels ? input.levels[1] : image->white) - black);
    int copies = image->format == WHET_PIXEL_GREY ? 3 : 1;
    size_t count = (size_t)image->width * (size_t)image->height * (size_t)(3 / copies);
    for (size_t i = 0; i < count; i++) {
        double value = image->dtype == WHET_U8    ? ((const uint8_t *)image->data)[i]
                       : image->dtype == WHET_U16 ? ((const uint16_t *)image->data)[i]
                                                  : (double)((const float *)image->data)[i];
        double level = (value - black) * gain + 0.5;
        for (int copy = 0; copy < copies; copy++)
            *rgb++ = level > 0 ? (uint8_t)(level < 255 ? level : 255) : 0;
    }
}

/* Clear up to `low`, then yellow, and red from `high` on. */
void draw_heat(uint8_t *rgb, const float *heat, size_t area, float low, float high)
{
    for (size_t i = 0; i < area; i++, rgb += 3) {
        float level = fminf((heat[i] - low) / (high - low), 1);
        float cover = 0.6F * fminf(2 * level, 1);
        float colour[] = {255, 255 * (1 - level), 0};
        for (int channel = 0; level > 0 && channel < 3; channel++)
            rgb[channel] = (uint8_t)((1 - cover) * (float)rgb[channel] + cover * colour[channel]);
    }
}

static void fill(const canvas *art, int left, int top, int right, int bottom, uint32_t colour)
{
    for (int y = top < 0 ? 0 : top; y < bottom && y < art->height; y++)
        for (int x = left < 0 ? 0 : left; x < right && x < art->width; x++)
            for (int channel = 0; channel < 3; channel++)
                art->pixels[3 * ((ptrdiff_t)y * art->width + x) + channel] =
                    (uint8_t)(colour >> (16 - 8 * channel));
}

/* As in the report. The palette's first colour is black. */
static uint32_t colour_of(const whet_detection *found)
{
    return whet_class_colour(found->index + 1);
}

static void draw_outline(const canvas *art, const whet_detection *found)
{
    int left = (int)found->box[0];
    int top = (int)found->box[1];
    int right = (int)ceilf(found->box[2]);
    int bottom = (int)ceilf(found->box[3]);
    int pen = art->pen + 1;
    fill(art, left, top, right, top + pen, colour_of(found));
    fill(art, left, bottom - pen, right, bottom, colour_of(found));
    fill(art, left, top, left + pen, bottom, colour_of(found));
    fill(art, right - pen, top, right, bottom, colour_of(found));
}

/* The font has only ASCII, so other names go by their class's number. */
static void write_caption(char *text, const whet_detection *found)
{
    bool is_ascii = true;
    for (const char *letter = found->label; *letter; letter++)
        is_ascii &= *letter >= ' ' && *letter <= '~';
    if (is_ascii)
        snprintf(text, MOST_LETTERS, "%.40s %.2f", found->label, found->score);
    else
        snprintf(text, MOST_LETTERS, "#%zu %.2f", found->index, found->score);
}

/* Above the box, or inside it at the photo's top. */
static void draw_caption(const canvas *art, const whet_detection *found)
{
    struct {
        float x, y, z;
        uint32_t colour;
    } strokes[MOST_STROKES][4];
    char text[MOST_LETTERS];
    write_caption(text, found);
    int pen = art->pen;
    int width = (stb_easy_font_width(text) + 3) * pen;
    int left = (int)fmax(fmin(found->box[0], art->width - width), 0);
    int top = (int)fmax(found->box[1] - (float)(LINE_HEIGHT * pen), 0);
    uint32_t colour = colour_of(found);
    fill(art, left, top, left + width, top + LINE_HEIGHT * pen, colour);
    uint32_t ink = (colour >> 16) + 2 * (colour >> 8 & 255) > 450 ? 0 : 0xffffff;
    int count = stb_easy_font_print(2, 2, text, NULL, strokes, sizeof strokes);
    for (int i = 0; i < count; i++)
        fill(art, left + pen * (int)strokes[i][0].x, top + pen * (int)strokes[i][0].y,
             left + pen * (int)strokes[i][2].x, top + pen * (int)strokes[i][2].y, ink);
}

/* The best come last, and so lie on top. */
void draw_boxes(uint8_t *rgb, const whet_image *image, const whet_detection *boxes, size_t count)
{
    canvas art = {rgb, image->width, image->height, 1 + (image->width + image->height) / 1400};
    for (size_t i = count; i-- > 0;)
        draw_outline(&art, &boxes[i]);
    for (size_t i = count; i-- > 0;)
        draw_caption(&art, &boxes[i]);
}
