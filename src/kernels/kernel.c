/* Choosing the back end for a request. */
#include "kernels/internal.h"
#include "kernels/isa.h"

enum { TILED = 1, TAKES_EPILOGUE = 2, TAKES_FEEDER = 4 };

/* In the order in which they are tried. */
static const struct {
    KernelKind kind;
    Backend *create;
    int float_operands; /* so many of the first, and the result, must be of types that the vector routines read */
    unsigned traits;
} backends[] = {
    {KERNEL_MATMUL, tiled_matmul_create, 2, TILED | TAKES_EPILOGUE},
    {KERNEL_MATMUL, onednn_matmul_create, 2, TAKES_EPILOGUE},

    {KERNEL_CONV, depthwise_create, 2, TILED | TAKES_EPILOGUE | TAKES_FEEDER},
    {KERNEL_CONV, tiled_conv_create, 2, TILED | TAKES_EPILOGUE | TAKES_FEEDER},
    {KERNEL_CONV, onednn_conv_create, 2, TAKES_EPILOGUE},
    {KERNEL_CONV_DATA_GRAD, onednn_conv_data_grad_create, 2},
    {KERNEL_CONV_WEIGHT_GRAD, onednn_conv_weight_grad_create, 2},

    {KERNEL_ATTENTION, decoding_attention_create, 3, TILED},
    {KERNEL_ATTENTION, tiled_attention_create, 3, TILED},
    {KERNEL_ATTENTION, onednn_attention_create, 3},

    {KERNEL_MAP, map_create},
    {KERNEL_MAP, integer_map_create},
    {KERNEL_CONCAT, concat_create},
    {KERNEL_CACHE_WRITE, cache_write_create, 2},
    {KERNEL_GATHER, gather_create},
    {KERNEL_INDEXED, indexed_create},
    {KERNEL_RANKING, ranking_create},
    {KERNEL_POOL, pool_create, 1},
    {KERNEL_POOL_GRAD, pool_grad_create, 2},
    {KERNEL_SOFTMAX, softmax_create, 1},
    {KERNEL_NORM, column_norm_create, 1},
    {KERNEL_NORM, norm_create, 1},
    {KERNEL_REDUCE, reduce_create, 1},
    {KERNEL_MOMENTS, moments_create, 2},
};

KernelTarget kernel_target(int threads) {
    const Isa isa = cpu_isa();
    return (KernelTarget){
        .threads = threads,
        .tiles = isa.tiles,
        .fp32_on_onednn = isa.fp32_on_onednn,
        .bf16_on_onednn = isa.bf16_on_onednn,
        .tiles_take_all = isa.onednn_is_slow,
    };
}

static bool may_take(int backend, const KernelRequest *request) {
    unsigned traits = backends[backend].traits;
    if (backends[backend].kind != request->spec->kind) return false;
    if (traits & TILED && !request->target.tiles) return false;
    if (request->epilogue.program && !(traits & TAKES_EPILOGUE)) return false;
    if (request->feeder && !(traits & TAKES_FEEDER)) return false;

    for (int i = 0; i < backends[backend].float_operands; i++)
        if (!is_vector_type(request->operands[i].layout.type) || !is_vector_type(request->results[0].type))
            return false;
    return true;
}

const Kernel *kernel_create(const KernelRequest *request, Arena *arena) {
    for (int i = 0; i < COUNT_OF(backends); i++) {
        if (!may_take(i, request)) continue;
        Kernel kernel = kernel_draft(request, arena);
        if (backends[i].create(request, &kernel)) return arena_copy(arena, &kernel, sizeof kernel);
    }
    return NULL;
}

const Kernel *kernel_create_copy(const Layout *from, const Layout *to, KernelTarget target, Arena *arena) {
    static const KernelSpec copy = {.kind = KERNEL_MAP, .program = {.count = 1, .code = {{.op = MAP_COPY}}}};
    Operand source = {.layout = *from};
    KernelRequest request = {
        .spec = &copy,
        .operand_count = 1,
        .operands = &source,
        .results = {*to},
        .strides_given = true,
        .target = target,
    };
    source.layout.offset = 0;
    request.results[0].offset = 0;
    return kernel_create(&request, arena);
}
