/* Hashing, and random numbers made from it. A draw is a pure function of its key and index, so it
 * cannot depend on the thread, backend or order that asks for it. */
#ifndef WH_CORE_RANDOM_H
#define WH_CORE_RANDOM_H

#include "core/portable.h"

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Derives a key from a key and a number, through SplitMix64's finaliser. */
WH_PORTABLE uint64_t wh_mix(uint64_t key, uint64_t number)
{
    uint64_t bits = key * 0xd1342543de82ef95U + (number + 1) * 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

/* What a step's draws depend on, as f32 state on the device: 48 bits of the step's key, and the
 * place of the batch's first sample among all of the step's. */
enum { WH_DRAW_KEY_LOW, WH_DRAW_KEY_HIGH, WH_DRAW_FIRST_SAMPLE, WH_DRAW_FLOATS };

WH_PORTABLE uint64_t wh_sample_key(const float *draws, uint64_t node_key, uint64_t sample)
{
    uint64_t step_key = (uint64_t)draws[WH_DRAW_KEY_HIGH] << 24 | (uint64_t)draws[WH_DRAW_KEY_LOW];
    return wh_mix(wh_mix(node_key, step_key), (uint64_t)draws[WH_DRAW_FIRST_SAMPLE] + sample);
}

static inline uint64_t wh_hash(uint64_t key, const void *data, size_t size)
{
    for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, (const char *)data + at, size - at < sizeof word ? size - at : sizeof word);
        key = wh_mix(key, word);
    }
    return wh_mix(key, size);
}

static inline uint64_t wh_hash_text(uint64_t key, const char *text)
{
    return wh_hash(key, text, strlen(text));
}

/* At least 0, and below 1. */
static inline double wh_uniform(uint64_t key, uint64_t index)
{
    return (double)(wh_mix(key, index) >> 11) * 0x1p-53;
}

/* Box and Muller's transform, of the two halves of one draw. */
static inline float wh_normal(uint64_t key, uint64_t index)
{
    uint64_t bits = wh_mix(key, index);
    float radius = sqrtf(-2 * logf((float)((bits >> 40) + 1) * 0x1p-24F));
    return radius * cosf((float)(bits & 0xffffff) * (6.2831853F * 0x1p-24F));
}

/* Fills `order` with a permutation of 0 to count - 1. */
static inline void wh_shuffle(uint64_t key, size_t *order, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        size_t other = wh_mix(key, i) % (i + 1);
        order[i] = other == i ? i : order[other];
        order[other] = i;
    }
}

#endif
