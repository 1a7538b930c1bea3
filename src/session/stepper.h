/* A model that runs step after step, with outputs carried back to inputs. */
#pragma once

#include "session/runner.h"

typedef struct {
    Strings pairs; /* OUT=IN */
    int steps;     /* 0: one for each sample */
} CarryOptions;

/* Each step takes the next sample. Once there are no more, the last is given again; if a cache grows, a mask that is as
 * long as it then grows with it, and positions move on. */
typedef struct {
    Runner *runner;
    Samples *samples;
    int step, steps;
    Tensor *inputs;        /* of the last step */
    int64_t length, added; /* of the first cache that grew in it; 0 if none did */
    Arena arenas[2];       /* for the inputs of even and odd steps */
} Stepper;

bool stepper_open(Stepper *stepper, Runner *runner, Samples *samples, const CarryOptions *options, Error *error);
void stepper_close(Stepper *stepper);
/* Runs the next step, and measures that. */
bool stepper_step(Stepper *stepper, double *seconds, Error *error);
void stepper_rewind(Stepper *stepper);
