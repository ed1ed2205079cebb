/* How many cores this process can keep busy. */
#ifndef WH_CORE_OS_CORES_H
#define WH_CORE_OS_CORES_H

/* The cores that it may run on, but no more than its control group's quota or OMP_NUM_THREADS. */
int wh_available_cores(void);
int wh_machine_cores(void);

/* The lowest quota, rounded up, of the control group in `membership` (as /proc/self/cgroup has it)
 * and of those above it. `mount` is their file system. INT_MAX if there is none. */
int wh_quota_in_cores(const char *membership, const char *mount);

#endif
