/* What the tests of the public header share. */
#pragma once

#include "bf16rewrite.h"
#include "support.h"

static inline void expect_success(bf16r_error *failure) {
    ck_assert_msg(!failure, "%s", failure ? bf16r_error_message(failure) : "");
}

static inline void expect_error(bf16r_error *failure, const char *part) {
    ck_assert_ptr_nonnull(failure);
    CONTAINS(bf16r_error_message(failure), part);
    bf16r_error_free(failure);
}

static inline bf16r_model *load(const char *shorthand) {
    bf16r_model *model;
    expect_success(bf16r_model_load(write_text("m.xml", xml_of(22, shorthand)), &model));
    return model;
}

static inline bf16r_options *options_with(const char *option, const char *value) {
    bf16r_options *options = bf16r_options_new();
    expect_success(bf16r_options_set(options, option, value));
    return options;
}
