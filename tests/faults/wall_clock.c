/* Preloaded into a process, shifts its wall clock by the seconds in the file that WALL_CLOCK_FILE names.
 * libfaketime would not do: it misses the C11 waits of librdkafka, which then hang or spin. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <threads.h>
#include <time.h>

static const volatile int *shift;
static int (*true_clock)(clockid_t, struct timespec *);
static int (*true_wait)(cnd_t *, mtx_t *, const struct timespec *);

__attribute__((constructor)) static void begin(void) {
  true_clock = dlsym(RTLD_NEXT, "clock_gettime");
  true_wait = dlsym(RTLD_NEXT, "cnd_timedwait");
  shift = mmap(NULL, sizeof *shift, PROT_READ, MAP_SHARED, open(getenv("WALL_CLOCK_FILE"), O_RDONLY), 0);
}

int clock_gettime(clockid_t clock, struct timespec *now) {
  int result = true_clock(clock, now);
  if (clock == CLOCK_REALTIME) now->tv_sec += *shift;
  return result;
}

int timespec_get(struct timespec *now, int base) {
  clock_gettime(CLOCK_REALTIME, now);
  return base;
}

int gettimeofday(struct timeval *restrict out, void *restrict zone) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  TIMESPEC_TO_TIMEVAL(out, &now);
  return 0;
}

/* The deadline is a time of the wall clock. As in the kernel, a step back makes the wait longer. */
int cnd_timedwait(cnd_t *restrict condition, mtx_t *restrict mutex, const struct timespec *restrict deadline) {
  int before = *shift;
  struct timespec unshifted = {deadline->tv_sec - before, deadline->tv_nsec};
  int result = true_wait(condition, mutex, &unshifted);
  /* The caller takes this for a wake-up without cause, and waits again. */
  return result == thrd_timedout && *shift < before ? thrd_success : result;
}
