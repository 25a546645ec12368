/* Prefetches the next block of rows, a few cache lines at a time, from inside the loops that work on this one. */
#ifndef PROBREG_PREFETCH_H
#define PROBREG_PREFETCH_H

#include <stddef.h>

/* Memory delivers several distant streams up to twice as fast as one, so a step takes a line from each. */
#define PREFETCH_STREAMS 4
#define CACHE_LINE_BYTES 64
#define PREFETCH_STEP_BYTES (PREFETCH_STREAMS * CACHE_LINE_BYTES)

/* `runs` groups of ranges, `step` bytes apart, except that the last one starts at `last`. A group is PREFETCH_STREAMS
 * ranges of `run` bytes, `stream_step` bytes apart. A plan of zeros prefetches nothing. */
typedef struct {
    const char *start, *last;
    ptrdiff_t done, run, stream_step, step, runs;
} PrefetchPlan;

static inline __attribute__((always_inline)) void prefetch_next_lines(PrefetchPlan *prefetch) {
    if (!prefetch->runs) return;
    for (int stream = 0; stream < PREFETCH_STREAMS; stream++)
        __builtin_prefetch(prefetch->start + prefetch->done + stream * prefetch->stream_step, 0, 2);
    prefetch->done += CACHE_LINE_BYTES;
    if (__builtin_expect(prefetch->done < prefetch->run, 1)) return;
    prefetch->done = 0, prefetch->runs--;
    prefetch->start = prefetch->runs > 1 ? prefetch->start + prefetch->step : prefetch->last;
}

#endif
