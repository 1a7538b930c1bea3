/* Errors, messages and memory. */
#include "provider/provider.h"

#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

_Thread_local const OrtApi *ort;

struct Block {
    struct Block *previous;
    max_align_t data[];
};

void *pool_allocate(Pool *pool, size_t count, size_t size) {
    struct Block *block = calloc(1, sizeof *block + count * size);
    if (!block) abort();
    block->previous = pool->last;
    pool->last = block;
    return block->data;
}

void pool_free(Pool *pool) {
    while (pool->last) {
        struct Block *block = pool->last;
        pool->last = block->previous;
        free(block);
    }
}

__attribute__((format(printf, 2, 0))) static char *pool_vprintf(Pool *pool, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    size_t size = (size_t)vsnprintf(NULL, 0, format, again) + 1;
    va_end(again);
    char *text = pool_allocate(pool, size, 1);
    vsnprintf(text, size, format, arguments);
    return text;
}

char *pool_printf(Pool *pool, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = pool_vprintf(pool, format, arguments);
    va_end(arguments);
    return text;
}

OrtStatus *status_printf(const char *format, ...) {
    Pool pool = {0};
    va_list arguments;
    va_start(arguments, format);
    char *safe = bf16r_printable(pool_vprintf(&pool, format, arguments));
    va_end(arguments);
    OrtStatus *status = ort->CreateStatus(ORT_FAIL, safe);
    bf16r_free(safe);
    pool_free(&pool);
    return status;
}

OrtStatus *status_from(bf16r_error *error) {
    OrtStatus *status = error ? status_printf("bf16rewrite: %s", bf16r_error_message(error)) : NULL;
    bf16r_error_free(error);
    return status;
}

void log_printf(const OrtLogger *logger, OrtLoggingLevel level, const char *format, ...) {
    Pool pool = {0};
    va_list arguments;
    va_start(arguments, format);
    char *safe = bf16r_printable(pool_vprintf(&pool, format, arguments));
    va_end(arguments);
    ort->ReleaseStatus(ort->Logger_LogMessage(logger, level, safe, "provider", 0, "bf16rewrite"));
    bf16r_free(safe);
    pool_free(&pool);
}
