/* What the name of a folder or file says about it. */
#include "data/layouts/names.h"

#include "core/random.h"
#include "data/dataset.h"

static const char *const split_words[WH_SPLITS] = {"train training", "val valid validation",
                                                   "test testing"};
static const char image_words[] =
    "image images img imgs jpegimages photo photos frames input inputs sat";
static const char mask_words[] =
    "mask masks label labels annotation annotations annot ann anno gt groundtruth truth seg "
    "segmentation segmentations segmentationclass trimap trimaps target targets";
static const char filler_words[] =
    "set sets data dataset split dir folder jpg jpeg png raw ground class semantic binary and";

static bool is_digit(char letter)
{
    return letter >= '0' && letter <= '9';
}

static bool is_capital(char letter)
{
    return letter >= 'A' && letter <= 'Z';
}

static bool is_small(char letter)
{
    return (letter >= 'a' && letter <= 'z') || (letter & 0x80);
}

/* Moves `at` to the next word, and returns its length, or 0 at the end. */
static size_t find_word(const char **at, const char *end)
{
    const char *word = *at;
    while (word < end && !is_digit(*word) && !is_capital(*word) && !is_small(*word))
        word++;
    const char *after = *at = word;
    if (after < end && is_digit(*after)) {
        while (after < end && is_digit(*after))
            after++;
        return (size_t)(after - word);
    }
    while (after < end && is_capital(*after))
        after++;
    /* In "JPEGImages", the last capital belongs to the second word. */
    if (after - word > 1 && after < end && is_small(*after))
        return (size_t)(after - word) - 1;
    while (after < end && is_small(*after))
        after++;
    return (size_t)(after - word);
}

int wh_usual_split(const char *name, size_t length)
{
    for (int split = 0; split < WH_SPLITS; split++)
        if (wh_is_one_of(name, length, split_words[split]))
            return split;
    return WH_NO_SPLIT;
}

static wh_content content_of(const char *word, size_t length)
{
    return wh_is_one_of(word, length, mask_words)    ? WH_MASKS
           : wh_is_one_of(word, length, image_words) ? WH_IMAGES
                                                     : WH_ANY_CONTENT;
}

/* "trainset" and "valannot" are two words each. Returns the length of the first. */
static size_t part_compound(const char *word, size_t length)
{
    for (size_t first = 3; first + 2 < length && first <= strlen("validation"); first++)
        if (wh_usual_split(word, first) != WH_NO_SPLIT &&
            (content_of(word + first, length - first) != WH_ANY_CONTENT ||
             wh_is_one_of(word + first, length - first, "set data val")))
            return first;
    return length;
}

static uint64_t hash_word(uint64_t key, const char *word, size_t length)
{
    for (size_t i = 0; i < length; i++)
        key = wh_mix(key, (uint8_t)(is_capital(word[i]) ? word[i] - 'A' + 'a' : word[i]));
    return wh_mix(key, length);
}

wh_name wh_read_name(const char *name, size_t length)
{
    wh_name read = {.split = WH_NO_SPLIT};
    const char *end = name + length;
    for (size_t size; (size = find_word(&name, end)); name += size) {
        /* Cityscapes calls its images and masks so. */
        bool is_fine = end - name >= 6 && strncmp(name, "gtFine", 6) == 0;
        if (is_fine || (end - name >= 11 && strncmp(name, "leftImg8bit", 11) == 0)) {
            read.content = is_fine ? WH_MASKS : WH_IMAGES;
            size = is_fine ? 6 : 11;
            continue;
        }
        if (is_digit(*name)) {
            read.subject = hash_word(read.subject, name, size);
            continue;
        }
        size = part_compound(name, size);
        int split = wh_usual_split(name, size);
        wh_content content = content_of(name, size);
        read.content = WH_MAX(read.content, content);
        if (content != WH_ANY_CONTENT)
            continue;
        read.subject = hash_word(read.subject, name, size);
        /* "trainval" is trained on. */
        if (split != WH_NO_SPLIT && read.split == WH_NO_SPLIT)
            read.split = split;
        if (split == WH_NO_SPLIT && !wh_is_one_of(name, size, filler_words))
            read.rest = hash_word(read.rest, name, size);
    }
    return read;
}

bool wh_has_word(const char *name, const char *words)
{
    const char *end = name + strlen(name);
    for (size_t size; (size = find_word(&name, end)); name += size)
        if (wh_is_one_of(name, size, words))
            return true;
    return false;
}

/* Formats that whet cannot decode are listed too: an error is better than training without them. */
bool wh_is_image_name(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot &&
           wh_is_one_of(
               dot + 1, strlen(dot + 1),
               "jpg jpeg jpe jfif png bmp gif tga pgm ppm pnm webp heic heif avif tif tiff jxl");
}

size_t wh_stem_length(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot ? (size_t)(dot - name) : strlen(name);
}
