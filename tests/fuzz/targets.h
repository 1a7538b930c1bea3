/* The fuzzers' entry points, which the tests also replay on the inputs kept in tests/fuzz/kept. */
#pragma once

#include "base/arena.h"

#include <stdbool.h>

/* `target` is onnx, xml, policy, npy, npz or rewrite. False if the input is refused; a fault aborts. */
bool fuzz(const char *target, Bytes input);
