/* The tiled products at the sizes of real layers, through the kernels' own interface, with a bound on each element.
 * The expected values are sums in double precision. */
#include "base/fp16.h"
#include "kernels/kernel.h"
#include "kernels/vector/tiles.h"
#include "runtime/schedule.h"
#include "support.h"

#include <float.h>

typedef struct {
    const char *name;
    int rows, depth, columns;
} Layer;

static const Layer layers[] = {
    {"BERT's projections", 128, 768, 768},
    {"BERT's second feed-forward product", 128, 3072, 768},
    {"ViT's, with a row left over", 197, 3072, 96},
    {"rows a page apart", 40, 2048, 200},
    {"a depth in several slices on any CPU", 130, 40001, 50},
    {"one token of SmolLM2", 1, 576, 1536},
    {"one token, into a vocabulary that ends in a narrow panel", 1, 384, 5003},
    {"one token, of odd depth and the other width", 1, 577, 1000},
    {"a few tokens", 3, 1536, 576},
    {"a short prompt", 7, 576, 960},
};

static Tensor random_matrix(DType type, int rows, int columns, Random *random) {
    Tensor matrix = {type, SHAPE(rows, columns), NULL};
    OK(tensor_allocate(&matrix, &arena, &error));
    for (int64_t i = 0; i < (int64_t)rows * columns; i++) tensor_set(&matrix, i, 2 * random_uniform(random) - 1);
    return matrix;
}

static const float *as_floats(const Tensor *tensor) {
    Tensor floats;
    OK(tensor_clone(&floats, tensor, TYPE_F32, &arena, &error));
    return floats.data;
}

/* x w + bias, in the type of x. */
static Tensor multiply(const Tensor *x, const Tensor *w, const Tensor *bias, KernelTarget target) {
    static const KernelSpec spec = {.kind = KERNEL_MATMUL};
    static const MapProgram add = {1, {{MAP_ADD, {0, 1}}}};
    Tensor y = {x->type, SHAPE(x->shape.dims[0], w->shape.dims[1]), NULL};
    const Operand operands[] = {
        {layout_dense(x->type, &x->shape)},
        {layout_dense(w->type, &w->shape), .fixed = true},
        {layout_dense(TYPE_F32, &bias->shape), .fixed = true},
    };
    KernelRequest request = {
        .spec = &spec,
        .epilogue = {&add, {NO_OPERAND, 2}},
        .operand_count = COUNT_OF(operands),
        .operands = operands,
        .results = {{y.type, y.shape}},
        .target = target,
    };
    const Kernel *kernel = kernel_create(&request, &arena);
    ck_assert_str_eq(kernel->name, TEXT("tiles:%s", target.tiles->name));
    /* Weights keep their type, with at most a vector's worth of padding to a row and the rest of a step more. */
    const int64_t more_rows = target.tiles->pair_rows ? 7 : 1;
    ck_assert_uint_le(kernel->packing.size,
                      (size_t)((w->shape.dims[0] + more_rows) * (w->shape.dims[1] + 15)) * dtype_size(w->type));

    void *packed = arena_alloc(&arena, kernel->packing.size);
    OK(tensor_allocate(&y, &arena, &error) && kernel->pack(kernel, w->data, packed, &error));
    size_t stride = thread_scratch_stride(kernel->thread_scratch_size);
    Call call = {
        .kernel = kernel,
        .operands = (void *[]){x->data, packed, bias->data},
        .results = &y.data,
        .threads = {memset(arena_alloc(&arena, stride * (size_t)target.threads), 0xFF, stride * (size_t)target.threads),
                    stride},
    };
    OK(kernel->run(&call, &error));
    return y;
}

/* The error of a sum in fp32 walks at random, by an ulp of the running sum at each step; 8 deviations bound it. A bf16
 * result may be half of its own ulp further off, which truncating would exceed. */
static void check_elements(const Layer *layer, const Tensor *x, const Tensor *w, const Tensor *bias, const Tensor *y) {
    const float *left = as_floats(x), *right = as_floats(w), *actual = as_floats(y);
    double summing = 8.0 * FLT_EPSILON * layer->depth / 3;
    for (int64_t i = 0; i < layer->rows; i++) {
        double *sums = NEW_ARRAY(&arena, double, layer->columns);
        for (int64_t k = 0; k < layer->depth; k++)
            for (int64_t j = 0; j < layer->columns; j++)
                sums[j] += (double)left[i * layer->depth + k] * right[k * layer->columns + j];
        for (int64_t j = 0; j < layer->columns; j++) {
            double expected = sums[j] + tensor_get(bias, j), got = actual[i * layer->columns + j];
            double rounding = y->type == TYPE_BF16 ? ldexp(1, ilogb(fabs(expected) + summing) - 8) : 0;
            if (!(fabs(got - expected) <= summing + rounding))
                ck_abort_msg("%s in %s: [%d,%d] is %.9g, not %.9g", layer->name, dtype_name(y->type), (int)i, (int)j,
                             got, expected);
        }
    }
}

static void check_layer(const Layer *layer, DType type, const Tiles *tiles) {
    Random random = {(uint64_t)layer->depth};
    Tensor x = random_matrix(type, layer->rows, layer->depth, &random);
    Tensor w = random_matrix(type, layer->depth, layer->columns, &random);
    Tensor bias = random_matrix(TYPE_F32, 1, layer->columns, &random);
    KernelTarget target = {.threads = 1 + (int)((layer - layers) + (type == TYPE_BF16)) % 3, .tiles = tiles};
    Tensor y = multiply(&x, &w, &bias, target);
    check_elements(layer, &x, &w, &bias, &y);
}

START_TEST(real_layers_on_this_cpu) {
    check_layer(&layers[_i], TYPE_F32, kernel_target(1).tiles);
    check_layer(&layers[_i], TYPE_BF16, kernel_target(1).tiles);
}

START_TEST(real_layers_on_the_avx512_bf16_source) {
#ifdef __x86_64__
    ck_assert(tiles_form(&tiles_stand_ins, TYPE_BF16, TYPE_BF16).rows == TYPE_BF16 && tiles_stand_ins.lanes == 16);
#endif
    check_layer(&layers[_i], TYPE_BF16, &tiles_stand_ins);
    if (layers[_i].rows < 100) check_layer(&layers[_i], TYPE_F32, &tiles_stand_ins);
}

/* Every f16, and every float halfway between two of them and just beside that. */
START_TEST(f16_converts_as_the_scalar_code_does) {
    enum { HALVES = 1 << 16 };
    const Routines *routines = routines_for_cpu();
    uint16_t *halves = NEW_ARRAY(&arena, uint16_t, HALVES);
    float *floats = NEW_ARRAY(&arena, float, HALVES);
    for (int i = 0; i < HALVES; i++) halves[i] = (uint16_t)i;
    routines->load(floats, 1, halves, TYPE_F16, 1, HALVES);
    for (int i = 0; i < HALVES; i++)
        if (isnan(floats[i]) ? !isnan(fp16_to_float(halves[i]))
                             : fp16_from_double(floats[i]) != i || floats[i] != fp16_to_float(halves[i]))
            ck_abort_msg("%04x loads as %g", i, floats[i]);

    for (int side = -1; side <= 1; side++) {
        for (int i = 0; i < HALVES; i++) {
            float next = i % 0x8000 == 0x7BFF ? copysignf(65536, floats[i - 1]) : fp16_to_float((uint16_t)(i + 1));
            float middle = (fp16_to_float((uint16_t)i) + next) / 2;
            floats[i] = side ? nextafterf(middle, (float)side * INFINITY) : middle;
        }
        routines->store(floats, 1, halves, TYPE_F16, 1, HALVES);
        for (int i = 0; i < HALVES; i++)
            if (isnan(floats[i]) ? !isnan(fp16_to_float(halves[i])) : halves[i] != fp16_from_double(floats[i]))
                ck_abort_msg("%a is stored as %04x", floats[i], halves[i]);
    }
}

void add_product_tests(TCase *tests) {
    tcase_add_loop_test(tests, real_layers_on_this_cpu, 0, COUNT_OF(layers));
    tcase_add_test(tests, f16_converts_as_the_scalar_code_does);
}

void add_stand_in_tests(TCase *tests) {
    tcase_add_loop_test(tests, real_layers_on_the_avx512_bf16_source, 0, COUNT_OF(layers));
}
