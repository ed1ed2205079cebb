/* Unsigned samples of up to 16 bits become u8 or u16, and all others f32. */
#include "data/decode/tiff_samples.h"

#include <math.h>
#include <string.h>
#include <tiff.h>

whet_status wh_tiff_dtype(whet_dtype *dtype, wh_tiff_type type)
{
    bool is_word = type.bits == 16 || type.bits == 32 || type.bits == 64;
    bool is_small = type.format == SAMPLEFORMAT_UINT && type.bits >= 1 && type.bits <= 16;
    *dtype = !is_small ? WHET_F32 : type.bits > 8 ? WHET_U16 : WHET_U8;
    if (is_small || (type.format == SAMPLEFORMAT_INT && type.bits == 8) ||
        (is_word && type.format >= SAMPLEFORMAT_UINT && type.format <= SAMPLEFORMAT_IEEEFP))
        return WHET_OK;
    return WH_FAIL(WHET_UNSUPPORTED,
                   "the TIFF has %s samples of %d bits; convert it to 16-bit integers or 32-bit "
                   "floats",
                   type.format == SAMPLEFORMAT_IEEEFP  ? "floating-point"
                   : type.format < SAMPLEFORMAT_IEEEFP ? "integer"
                                                       : "complex or untyped",
                   type.bits);
}

void wh_tiff_set_range(whet_image *image, wh_tiff_type type)
{
    if (type.format == SAMPLEFORMAT_IEEEFP)
        return;
    double values = ldexp(1, type.bits);
    double least = type.format == SAMPLEFORMAT_INT ? -values / 2 : 0;
    image->black = (float)least;
    image->white = (float)(least + values - 1);
}

/* Samples that fill no whole bytes are packed from each byte's highest bit down. */
static uint64_t bits_at(const uint8_t *row, size_t index, size_t bits)
{
    union {
        uint16_t half;
        uint32_t word;
        uint64_t wide;
    } sample;
    if (bits >= 16) {
        memcpy(&sample, row + index * bits / 8, bits / 8);
        return bits == 16 ? sample.half : bits == 32 ? sample.word : sample.wide;
    }
    size_t end = (index + 1) * bits;
    uint32_t window = 0;
    for (size_t at = index * bits / 8; at < (end + 7) / 8; at++)
        window = window << 8 | row[at];
    return window >> (-end % 8) & ((1U << bits) - 1);
}

static float float_of(uint64_t bits, wh_tiff_type type)
{
    if (type.format == SAMPLEFORMAT_UINT)
        return (float)bits;
    if (type.format == SAMPLEFORMAT_INT)
        return (float)((int64_t)(bits << (64 - type.bits)) >> (64 - type.bits));
    float single;
    double wide;
    if (type.bits == 16)
        wh_load_floats(&single, &(uint16_t){(uint16_t)bits}, WHET_F16, 0, 1, 1);
    else
        memcpy(&single, &(uint32_t){(uint32_t)bits}, sizeof single);
    memcpy(&wide, &bits, sizeof wide);
    return type.bits == 64 ? (float)wide : single;
}

void wh_tiff_copy_samples(void *out, whet_dtype dtype, size_t stride, const wh_tiff_run *run,
                          wh_tiff_type type)
{
    size_t size = wh_dtype_size(dtype);
    if (stride == 1 && run->step == 1 && type.bits == 8 * size &&
        (dtype != WHET_F32 || type.format == SAMPLEFORMAT_IEEEFP)) {
        memcpy(out, run->row + run->first * size, run->count * size);
        return;
    }
    for (size_t i = 0; i < run->count; i++) {
        uint64_t bits = bits_at(run->row, run->first + i * run->step, type.bits);
        if (dtype == WHET_U8)
            ((uint8_t *)out)[i * stride] = (uint8_t)bits;
        else if (dtype == WHET_U16)
            ((uint16_t *)out)[i * stride] = (uint16_t)bits;
        else
            ((float *)out)[i * stride] = float_of(bits, type);
    }
}
