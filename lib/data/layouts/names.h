/* What the name of a folder or file says about it, such as "train_masks" or "val2017". */
#ifndef WH_DATA_NAMES_H
#define WH_DATA_NAMES_H

#include "core/text.h"

enum { WH_NO_SPLIT = -1 };

typedef enum wh_content { WH_ANY_CONTENT, WH_IMAGES, WH_MASKS } wh_content;

typedef struct wh_name {
    int split; /* a whet_split, or WH_NO_SPLIT */
    wh_content content;
    /* A hash of the words that layouts do not use, without numbers; 0 if there are none. */
    uint64_t rest;
    /* A hash of all words but those for a content, which an image's name shares with its mask's. */
    uint64_t subject;
} wh_name;

/* Words end at punctuation, at digits and before a capital. */
wh_name wh_read_name(const char *name, size_t length);

/* Whether a name speaks of a split or a content, and of nothing else. */
static inline bool wh_is_layout_name(const wh_name *name)
{
    return !name->rest && (name->split != WH_NO_SPLIT || name->content != WH_ANY_CONTENT);
}

/* Whether any word of a name is one of the space-separated ones. */
bool wh_has_word(const char *name, const char *words);

/* The split whose usual name this is, such as "valid", or WH_NO_SPLIT. */
int wh_usual_split(const char *name, size_t length);

bool wh_is_image_name(const char *name);

/* The length of a file's name without its ending. */
size_t wh_stem_length(const char *name);

#endif
