/* Rounding and layouts, against arithmetic. */
#include "base/fp16.h"
#include "bf16rewrite.h"
#include "support.h"

static const struct {
    uint32_t bits;
    uint16_t nearest, truncated;
} roundings[] = {
    {0x404CCCCD, 0x404D, 0x404C},                               /* 3.2 */
    {0x3F808000, 0x3F80, 0x3F80},                               /* a tie goes down to even */
    {0x3F818000, 0x3F82, 0x3F81},                               /* and up to even */
    {0x7F7F7FFF, 0x7F7F, 0x7F7F}, {0xFF7FFFFF, 0xFF80, 0xFF7F}, /* the lowest float overflows */
    {0x7F800001, 0x7FC0, 0x7FC0},                               /* NaN stays NaN */
    {0x00400000, 0x0040, 0x0040}, {0x80000000, 0x8000, 0x8000},
};

START_TEST(rounds) {
    float values[19], back;
    uint16_t halves[19];
    for (int i = 0; i < COUNT_OF(values); i++) memcpy(&values[i], &roundings[_i].bits, sizeof(float));
    bf16r_from_float(halves, values, COUNT_OF(values), BF16R_NEAREST);
    ck_assert(halves[0] == roundings[_i].nearest && halves[18] == roundings[_i].nearest);
    bf16r_from_float(halves, values, COUNT_OF(values), BF16R_TRUNCATE);
    ck_assert_uint_eq(halves[0], roundings[_i].truncated);
    uint32_t bits;
    bf16r_to_float(&back, halves, 1);
    memcpy(&bits, &back, sizeof bits);
    ck_assert_uint_eq(bits, (uint32_t)halves[0] << 16);
}

START_TEST(every_f16_survives_widening) {
    for (int half = 0; half < 0x7C01; half++) ck_assert(fp16_from_double(fp16_to_float((uint16_t)half)) == half);
    ck_assert(fp16_to_float(0x3C00) == 1 && fp16_to_float(1) == 0x1p-24F && fp16_to_float(0xFBFF) == -65504);
}

START_TEST(reshapes_by_strides_only_where_it_can) {
    Layout layout = layout_channels_last(TYPE_F32, &SHAPE(2, 3, 4, 5));
    ck_assert(!layout_reshape(&layout, &SHAPE(2, 60)));
    ck_assert(layout_reshape(&layout, &SHAPE(2, 3, 20)));
    ck_assert(layout.strides[0] == 60 && layout.strides[1] == 1 && layout.strides[2] == 3);
}

void add_base_tests(TCase *tests) {
    tcase_add_loop_test(tests, rounds, 0, COUNT_OF(roundings));
    tcase_add_test(tests, every_f16_survives_widening);
    tcase_add_test(tests, reshapes_by_strides_only_where_it_can);
}
