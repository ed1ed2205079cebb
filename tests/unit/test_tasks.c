/* The task table, and the affine map by which its rows move their targets. */
#include "data/transform/augment.h"
#include "support.h"
#include "tasks/task.h"

#include <math.h>

static void check_targets(const wh_task *task)
{
    CHECK(wh_target_count(task) > 0);
    for (size_t i = 0; i < wh_target_count(task); i++)
        CHECK(task->targets[i].write && task->targets[i].check && task->targets[i].synthesise);
}

static void check_report(const wh_task_report *report)
{
    CHECK(report->counted && (report->words || report->picture));
    assert_in_range(report->most_mistakes, 1, WH_MOST_MISTAKES);
    CHECK(!report->picture || (report->draw_truth && report->draw_prediction));
    CHECK(!report->class_metric.key || report->class_metric.title);
}

static void every_row_is_complete_and_has_its_own_name(void **state)
{
    whet_task number = WHET_TASK_CLASSIFY;
    for (; wh_is_task(number); number++) {
        const wh_task *task = wh_task_of(number);
        CHECK(task->name && task->batch_size > 0 && task->epochs > 0 && task->head != WH_NO_HEAD);
        CHECK(task->size_tally && task->add_metrics);
        CHECK(task->score.key && task->score.title);
        CHECK(!(task->masks || task->boxes) || task->spatial_targets);
        if (task->head == WH_PATCH_HEAD) {
            CHECK(task->count_image && !task->losses && wh_target_count(task) == 0);
        } else {
            CHECK(task->add_outputs && task->losses && task->count);
            check_targets(task);
        }
        check_report(&task->report);
        for (whet_task earlier = WHET_TASK_NONE; earlier < number; earlier++)
            assert_string_not_equal(wh_task_of(earlier)->name, task->name);
    }
    CHECK(number > WHET_TASK_DETECT && !wh_is_task(WHET_TASK_NONE));
}

static void a_synthetic_target_passes_its_own_check(void **state)
{
    static const wh_batch_sizes sizes = {
        .samples = 2, .classes = 3, .height = 2, .width = 3, .objects = 2};
    for (whet_task number = WHET_TASK_CLASSIFY; wh_is_task(number); number++) {
        for (size_t i = 0; i < wh_target_count(wh_task_of(number)); i++) {
            const wh_target *target = &wh_task_of(number)->targets[i];
            wh_shape shape = wh_target_shape(target, &sizes);
            int64_t count = wh_shape_count(&shape);
            float ends[24];
            float stored[WH_COUNT(ends)];
            CHECK(count <= (int64_t)WH_COUNT(ends));
            for (int64_t at = 0; at < count; at++)
                ends[at] = (float)target->synthesise(2 * at < count ? 0 : 0.999, at, &sizes);
            wh_store_floats(stored, target->dtype, 0, 1, ends, count);
            whet_tensor tensor = wh_tensor_over(stored, target->dtype, &shape);
            OK(target->check(&tensor, (size_t)sizes.classes, -1));
        }
    }
}

/* Masks are moved by the inverse, and points by the map itself, so the two must agree. */
static void a_source_pixel_lands_on_the_output_that_reads_it(void **state)
{
    whet_preprocessing input;
    whet_preprocessing_init(&input, sizeof input);
    input.width = 24;
    input.height = 16;
    for (size_t sample = 0; sample < 60; sample++) {
        wh_augmentation augmentation = {
            .random_crop = sample % 2, .crop_area = 0.3, .random_flip = true};
        input.fit = (whet_fit)(sample % 3);
        wh_affine map =
            wh_augment(&augmentation, &(wh_sample_seed){.sample = sample}, &input, 90, 130);
        for (int i = 0; i < input.width * input.height; i++) {
            int x = i % input.width;
            int y = i / input.width;
            wh_point source = {wh_source_column(&map, x) + 0.5, wh_source_row(&map, y) + 0.5};
            if (source.x < 0 || source.y < 0)
                continue;
            /* The image shrinks, so half a source pixel is under half an output pixel. */
            wh_point landed = wh_affine_apply(&map, source);
            CHECK(floor(landed.x) == x && floor(landed.y) == y);
        }
    }
}

TEST_MAIN(cmocka_unit_test(every_row_is_complete_and_has_its_own_name),
          cmocka_unit_test(a_synthetic_target_passes_its_own_check),
          cmocka_unit_test(a_source_pixel_lands_on_the_output_that_reads_it))
