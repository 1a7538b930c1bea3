/* One message per failure: the place that fails writes the cause, and its callers say where. */
#pragma once

#include <stdbool.h>

typedef enum {
    ERROR_INVALID,     /* a file or an input is wrong, or cannot be read or written */
    ERROR_UNSUPPORTED, /* valid, but beyond what is implemented */
    ERROR_USAGE,       /* an option or argument is wrong */
    ERROR_CANCELLED,   /* by the caller */
} ErrorKind;

typedef struct {
    ErrorKind kind;
    char message[2048];
} Error;

void error_set(Error *error, ErrorKind kind, const char *format, ...) __attribute__((format(printf, 3, 4)));
void error_prefix(Error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

static inline bool failed(void) {
    return false;
}

/* Each of these is false, so that a failure is one `return` statement. */
#define FAIL(error, ...) (error_set(error, ERROR_INVALID, __VA_ARGS__), failed())
#define FAIL_UNSUPPORTED(error, ...) (error_set(error, ERROR_UNSUPPORTED, __VA_ARGS__), failed())
#define FAIL_USAGE(error, ...) (error_set(error, ERROR_USAGE, __VA_ARGS__), failed())
#define FAIL_CANCELLED(error) (error_set(error, ERROR_CANCELLED, "cancelled"), failed())
/* Puts "context: " before the message that is there. */
#define FAIL_IN(error, ...) (error_prefix(error, __VA_ARGS__), failed())
