/* Det, by Gaussian elimination with partial pivoting, in f64. */
#include "ops/common.h"

#include <math.h>

static bool det_infer(Node *node, Error *error) {
    Shape shape = *input_shape(node, 0);
    if (shape.rank < 2 || shape.dims[shape.rank - 1] != shape.dims[shape.rank - 2])
        return FAIL(error, "%s holds no square matrices", shape_text(&shape).text);
    shape.rank -= 2;
    set_shape(node, 0, shape);
    return true;
}

static void swap_rows(double *a, double *b, int64_t size) {
    for (int64_t i = 0; i < size; i++) {
        double held = a[i];
        a[i] = b[i];
        b[i] = held;
    }
}

/* Overwrites the matrix. */
static double determinant(double *matrix, int64_t size) {
    double product = 1;
    const double *end = matrix + size * size;
    for (int64_t column = 0; column < size; column++) {
        double *top = matrix + column * size, *pivot = top;
        for (double *row = top; row < end; row += size)
            if (fabs(row[column]) > fabs(pivot[column]) || isnan(row[column])) pivot = row;
        swap_rows(top, pivot, size);
        product *= pivot == top ? top[column] : -top[column];
        if (top[column] == 0) continue;

        for (double *row = top + size; row < end; row += size)
            for (int64_t i = column + 1; i < size; i++) row[i] -= row[column] / top[column] * top[i];
    }
    return product;
}

static bool det_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    (void)node;
    Arena scratch = {0};
    Tensor copy;
    if (!tensor_clone(&copy, in, TYPE_F64, &scratch, error)) return false;
    int64_t size = in->shape.dims[in->shape.rank - 1];
    for (int64_t i = 0; i < shape_count(&out->shape); i++)
        tensor_set(out, i, determinant((double *)copy.data + i * size * size, size));
    arena_free(&scratch);
    return true;
}

const OpDef op_det = {.name = "Det", .infer = det_infer, .eval = det_eval};
