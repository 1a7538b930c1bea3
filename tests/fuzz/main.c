/* libFuzzer's entry point. FUZZ_TARGET chooses what is fuzzed. */
#include "targets.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *target = getenv("FUZZ_TARGET");
    fuzz(target ? target : "rewrite", (Bytes){data, size});
    return 0;
}
