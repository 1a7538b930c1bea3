/* NumPy's files, and inputs from them. */
#include "formats/arrays.h"
#include "session/samples.h"
#include "support.h"

START_TEST(numpy_files_read_rightly) {
    Tensor tensor;
    OK(array_read_file("tests/fuzz/kept/npy-fortran", &arena, &tensor, &error));
    for (int i = 0; i < 6; i++) ck_assert_double_eq(tensor_get(&tensor, i), i);
    Tensors written = {&(NamedTensor){"../größe/<a>", tensor}, 1, 1}, read = {0};
    OK(npz_write_file(scratch("a.npz"), &written, &error) && npz_read_file(scratch("a.npz"), &arena, &read, &error));
    ck_assert_double_eq(tensor_get(tensors_find(&read, "../größe/<a>"), 5), 5);
    succeed("! grep -qF ../ $T/a.npz");
}

/* Two int16, of which the last `missing` bytes are cut off. */
static bool parse_pair(const char *order, size_t missing, Tensor *tensor) {
    const char *header = TEXT("{'descr': '%si2', 'fortran_order': False, 'shape': (2,), }", order);
    char *file = TEXT("\x93NUMPY\1%c%c%c%s\xFF\xFE\1\2", 0, (int)strlen(header), 0, header);
    return npy_parse((Bytes){(const uint8_t *)file, 10 + strlen(header) + 4 - missing}, &arena, tensor, &error);
}

START_TEST(both_byte_orders_are_read) {
    Tensor tensor;
    OK(parse_pair(">", 0, &tensor));
    ck_assert(tensor_get(&tensor, 0) == -2 && tensor_get(&tensor, 1) == 0x0102);
    OK(parse_pair("<", 0, &tensor));
    ck_assert(tensor_get(&tensor, 0) == -257 && tensor_get(&tensor, 1) == 0x0201);
}

START_TEST(damage_is_noticed) {
    ck_assert(!parse_pair("<", 1, &(Tensor){0}));
    CONTAINS(error.message, "may be truncated");
    OK(npz_write_file(scratch("a.npz"), &(Tensors){&(NamedTensor){"x", {TYPE_U8, SHAPE(5), "sound"}}, 1}, &error));
    succeed("sed -i s/sound/wound/ $T/a.npz");
    ck_assert(!npz_read_file(scratch("a.npz"), &arena, &(Tensors){0}, &error));
    CONTAINS(error.message, "corrupt");
}

START_TEST(an_input_must_fit_its_type) {
    Tensor given = {TYPE_I64, SHAPE(1), &(int64_t){1LL << 31}};
    ck_assert(!input_conform(&(Value){.name = "x", .type = TYPE_I32}, &given, &arena, &(Tensor){0}, &(const char *){0},
                             &error));
    CONTAINS(error.message, "holds 2147483648");
}

void add_array_tests(TCase *tests) {
    tcase_add_test(tests, numpy_files_read_rightly);
    tcase_add_test(tests, both_byte_orders_are_read);
    tcase_add_test(tests, damage_is_noticed);
    tcase_add_test(tests, an_input_must_fit_its_type);
}
