/* The thread pool, and how many threads a process should use. */
#include "core/os/clock.h"
#include "core/os/cores.h"
#include "core/os/thread.h"
#include "core/thread_pool.h"
#include "support.h"

enum { THREADS = 5, MOST_PIECES = 12, JOBS = 3000, CALLERS = 3 };

static void count_piece(void *user, int index)
{
    ((int *)user)[index]++;
}

/* Returns its argument if every piece of every job ran once. The pauses let the workers fall
 * asleep.
 */
static void *run_jobs(void *pool)
{
    for (int job = 0; job < JOBS; job++) {
        int runs[MOST_PIECES] = {0};
        int count = job % MOST_PIECES;
        wh_run_pieces(pool, count, count_piece, runs);
        for (int i = 0; i < MOST_PIECES; i++)
            if (runs[i] != (i < count))
                return NULL;
        if (job % 500 == 0)
            wh_sleep_microseconds(3000);
    }
    return pool;
}

static void each_piece_runs_once_for_callers_that_overlap(void **state)
{
    wh_thread_pool pool = {.threads = THREADS};
    wh_thread callers[CALLERS];
    for (int i = 0; i < CALLERS; i++)
        CHECK(wh_thread_start(&callers[i], run_jobs, &pool));
    for (int i = 0; i < CALLERS; i++) {
        void *result;
        pthread_join(callers[i], &result);
        CHECK(result);
    }
    wh_thread_pool_release(&pool);
}

typedef struct meeting {
    atomic_int arrived;
    atomic_int met;
} meeting;

/* The workers dawdle, so that the caller has to sleep until they are done. */
static void meet(void *user, int index)
{
    meeting *place = user;
    place->arrived++;
    for (double end = wh_seconds() + 20; place->arrived < THREADS && wh_seconds() < end;)
        wh_sleep_microseconds(100);
    wh_sleep_microseconds(index * 2000L);
    place->met += place->arrived == THREADS;
}

static void pieces_run_side_by_side_and_end_before_the_call_does(void **state)
{
    wh_thread_pool pool = {.threads = THREADS};
    meeting place = {0};
    wh_run_pieces(&pool, THREADS, meet, &place);
    assert_int_equal(place.met, THREADS);
    wh_thread_pool_release(&pool);
}

static void write_text(const char *name, const char *text)
{
    write_file(scratch_path("%s", name).text, text, strlen(text));
}

static int quota_for(const char *membership, const char *mount)
{
    write_text("membership", membership);
    return wh_quota_in_cores(scratch_path("membership").text, scratch_path("%s", mount).text);
}

static void the_lowest_quota_of_a_group_and_its_parents_counts(void **state)
{
    write_text("two/cpu.max", "max 100000\n");
    write_text("two/pod/cpu.max", "250000 100000\n");
    write_text("two/pod/wide/cpu.max", "800000 100000\n");
    write_text("two/pod/narrow/cpu.max", "5000 10000\n");
    assert_int_equal(quota_for("0::/\n", "two"), INT_MAX);
    assert_int_equal(quota_for("0::/pod/wide\n", "two"), 3);
    assert_int_equal(quota_for("0::/pod/narrow\n", "two"), 1);
    /* A container sees its own group at the mount, under whatever name. */
    assert_int_equal(quota_for("0::/host/container\n", "two/pod/wide"), 8);

    write_text("one/cpu/cpu.cfs_quota_us", "-1\n");
    write_text("one/cpu/cpu.cfs_period_us", "100000\n");
    write_text("one/cpu/job/cpu.cfs_quota_us", "400000\n");
    write_text("one/cpu/job/cpu.cfs_period_us", "100000\n");
    assert_int_equal(quota_for("5:cpuset:/\n4:cpu,cpuacct:/job\n", "one"), 4);
    assert_int_equal(quota_for("5:cpuset:/job\n4:cpu:/\nnonsense\n", "one"), INT_MAX);
}

static void omp_num_threads_lowers_the_count(void **state)
{
    unsetenv("OMP_NUM_THREADS");
    int all = wh_available_cores();
    setenv("OMP_NUM_THREADS", "1,4", 1);
    assert_int_equal(wh_available_cores(), 1);
    setenv("OMP_NUM_THREADS", "100000", 1);
    assert_int_equal(wh_available_cores(), all);
    setenv("OMP_NUM_THREADS", "many", 1);
    assert_int_equal(wh_available_cores(), all);
}

TEST_MAIN(cmocka_unit_test(each_piece_runs_once_for_callers_that_overlap),
          cmocka_unit_test(pieces_run_side_by_side_and_end_before_the_call_does),
          cmocka_unit_test(the_lowest_quota_of_a_group_and_its_parents_counts),
          cmocka_unit_test(omp_num_threads_lowers_the_count))
