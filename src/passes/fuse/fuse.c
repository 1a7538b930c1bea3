/* Needs: a specialised graph of known shapes. Guarantees: the same results, but for roundings that it skips. */
#include "passes/fuse/internal.h"

static void start_round(Fuser *fuser) {
    arena_free(&fuser->scratch);
    graph_merge_duplicates(fuser->graph);
    fuser->fixed = graph_find_steady_values(fuser->graph, &fuser->scratch);
    fuser->value_count = fuser->graph->model->value_count;
    for (int i = 0; i < fuser->graph->initializers.count; i++) value_learn(fuser->graph->initializers.items[i]);
}

static void start_round_if_changed(Fuser *fuser) {
    if (fuser->graph->model->value_count > fuser->value_count) start_round(fuser);
}

static bool apply_everywhere(const Fuser *fuser, Fusion *fusion, Error *error) {
    EACH_NODE (node, fuser->graph) {
        const Value *result = node_output(node, 0);
        if (!result || !result->uses || !dtype_is_f32_or_bf16(result->type) || !shape_count(&result->shape)) continue;
        if (fuser_is_fixed(fuser, result)) continue;

        Emitter emitter = emitter_at(node, error);
        fusion(fuser, &emitter, node);
        if (emitter.failed) return node_blame(node, error);
    }
    return true;
}

static bool run_fusions(Fuser *fuser, Error *error) {
    static Fusion *const fusions[] = {fuse_wide_cache,    fuse_norm,   fuse_attention,   fuse_padding,     fuse_rotary,
                                      fuse_hoist_strides, fuse_biases, fuse_projections, fuse_sink_reshape};
    if (fuse_widen_fp16(fuser, error)) start_round(fuser);
    fuse_narrow_weights(fuser, error);
    start_round_if_changed(fuser);

    for (int i = 0; i < COUNT_OF(fusions); i++) {
        if (!apply_everywhere(fuser, fusions[i], error)) return false;
        start_round_if_changed(fuser);
    }
    if (!fuse_masks(fuser, error)) return false;
    start_round_if_changed(fuser);
    fuse_maps(fuser);
    fuse_into_kernels(fuser);
    return true;
}

/* The names of the 16-bit results that go to memory. Those that an epilogue takes do not. */
static Strings list_rounded(const Graph *graph, Arena *arena) {
    Strings names = {0};
    EACH_NODE (node, graph) {
        if (node->next && node->next->joins == JOINS_AS_EPILOGUE) continue;
        for (int slot = 0; slot < node->output_count; slot++)
            if (node->outputs[slot] && dtype_is_narrow(node->outputs[slot]->type))
                PUSH(arena, names, node->outputs[slot]->name);
    }
    return names;
}

static void note_skipped(SkippedRoundings *skipped, const Strings *before, const Graph *fused, Arena *scratch) {
    Strings after = list_rounded(fused, scratch);
    Table kept = {0};
    for (int i = 0; i < after.count; i++) *table_slot(&kept, scratch, after.items[i]) = skipped;
    for (int i = 0; i < before->count; i++) {
        if (table_get(&kept, before->items[i]) || table_get(&skipped->names, before->items[i])) continue;
        *table_slot(&skipped->names, skipped->arena, arena_strdup(skipped->arena, before->items[i])) = skipped;
    }
}

bool fuse_graph(Graph *graph, SkippedRoundings *skipped, Error *error) {
    Fuser fuser = {.graph = graph};
    Arena scratch = {0};
    start_round(&fuser);
    Strings rounded = skipped ? list_rounded(graph, &scratch) : (Strings){0};

    bool ok = run_fusions(&fuser, error);
    if (ok && skipped) note_skipped(skipped, &rounded, graph, &scratch);
    arena_free(&fuser.scratch);
    arena_free(&scratch);
    return ok;
}
