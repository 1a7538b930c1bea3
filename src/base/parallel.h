/* The one way to run on several threads. They are OpenMP's, since oneDNN's are, and two pools would fight. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    int64_t first, count;
} Range;

/* One of `parts` even parts. */
static inline Range range_part(Range whole, int64_t parts, int64_t index) {
    int64_t start = whole.count * index / parts;
    return (Range){whole.first + start, whole.count * (index + 1) / parts - start};
}

static inline int64_t range_end(Range range) {
    return range.first + range.count;
}

/* `thread` is below the number that was asked for, and no two calls that overlap in time share it. */
typedef void ParallelBody(void *argument, Range part, int thread);

/* Shares out [0, count) evenly among at most `threads` threads, the caller's included. */
void parallel_for(int threads, int64_t count, ParallelBody *body, void *argument);

/* The calling thread's OpenMP settings, as a team found them. */
typedef struct {
    int threads;
    const char *shortage; /* NULL, or a warning of why there are no more */
    int outer_threads, outer_dynamic;
} Team;

/* Until team_leave, each parallel region that this thread starts gets exactly `threads` of the result. oneDNN needs
 * that: it gives wrong numbers on fewer than it planned for. They are as many of `wanted` as OpenMP will grant. */
Team team_enter(int wanted);
void team_leave(Team team);
/* Ends the threads that have worked for this one. The next region starts new ones. */
void team_dismiss(void);
