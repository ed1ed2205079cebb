/* What the C tests share. */
#ifndef WH_TESTS_SUPPORT_H
#define WH_TESTS_SUPPORT_H

/* cmocka needs these before it. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "core/json.h"
#include "core/random.h"
#include "core/tensor.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <whet/whet.h>

/* Like cmocka's assertions, but known to the compiler and the analyser not to come back. */
_Noreturn void fail_at(const char *file, int line, const char *format, ...) WH_PRINTF(3, 4);
#define FAIL(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s is false", #condition))
#define OK(call) ((call) == WHET_OK ? (void)0 : FAIL("%s: %s", #call, whet_last_error()))

/* The call must give this status, with a message that holds `text`. */
#define FAILS(call, status, text) expect_failure(call, status, text, __FILE__, __LINE__)
void expect_failure(whet_status got, whet_status expected, const char *text, const char *file,
                    int line);

/* Skips the test, saying why, where the machine has no such device or precision. */
whet_device *open_or_skip(const char *name, whet_precision precision, whet_layout layout);

/* Its log watches for an algorithm that falls back to the next, which fails the test program. */
whet_device_options test_device_options(void);
int fallback_count(void);

/* For tests that run once per backend: cmocka's state is the device's name. */
#define ON_DEVICE(test, device) \
    { \
#test " on " device, test, NULL, NULL, (void *)(device) \
    }
#define ON_CPU_AND_CUDA(test) ON_DEVICE(test, "cpu"), ON_DEVICE(test, "cuda")

typedef struct path {
    char text[PATH_MAX];
} path;

/* A file of the shared test data. Where that is absent the test is skipped, or in CI fails. */
path data_path(const char *relative);

/* A path in a directory that is removed when the tests end. Missing parents are made. */
path scratch_path(const char *format, ...) WH_PRINTF(1, 2);

void write_file(const char *name, const void *bytes, size_t size);

/* A binary PPM of one colour with a little noise. */
void write_image(const char *name, int width, int height, const uint8_t *rgb, uint64_t seed);

/* Normal noise, for the caller to free. */
float *random_floats(size_t count, uint64_t seed);

/* Parses and frees a report's text. */
json_t *parse_report(char *text);

/* A model by name, with random weights. */
whet_model *open_at_size(const char *name, int width, int height);

/* whet_check must pass, for inference and for training. Between them they must run each of the
 * `algorithms`, which end with NULL, unless that is NULL itself. */
void expect_agreement(const whet_model *model, whet_device *device, int batch, const char *name,
                      const char *const *algorithms);

/* Conv, BatchNorm, ReLU, max pool, a residual block, mean and "fc", for images of 16x16. */
whet_graph *small_graph(int64_t classes);
whet_model *small_model(int64_t classes);

/* A batch of `count` random 16x16 inputs for those, with the labels 0, 1, 2... modulo 3. */
typedef struct small_batch {
    float values[8 * 3 * 16 * 16];
    int32_t labels[8];
    whet_tensor input;
    whet_tensor targets;
    whet_batch batch;
} small_batch;
void fill_small_batch(small_batch *made, int first, int count);

/* Copies the logits for a tensor, through a predictor of its own. */
void predict_logits(float *logits, whet_model *model, whet_device *device,
                    const whet_tensor *input);

/* Runs the tests, or those whose names match argv[1], and removes the scratch directory. */
/* Likewise without training. The algorithm may be NULL. */
void expect_inference_agreement(const whet_model *model, whet_device *device, int batch,
                                const char *name, const char *algorithm);

/* Every layer that can be, calibrated on synthetic images. */
whet_model *quantize_wholly(const whet_model *model, whet_device *device);

int run_selected(const struct CMUnitTest *tests, size_t count, int argc, char **argv);

#define TEST_MAIN(...) \
    int main(int argc, char **argv) \
    { \
        const struct CMUnitTest tests[] = {__VA_ARGS__}; \
        return run_selected(tests, WH_COUNT(tests), argc, argv); \
    }

#endif
