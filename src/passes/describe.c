/* The copy for execution as text. Its names are not unique, so values go by their ids. */
#include "base/text.h"
#include "ops/common.h"
#include "passes/execution.h"

static const char *describe_type(const Value *value, Arena *arena) {
    return arena_printf(arena, "%s%s", dtype_name(value->type), shape_text(&value->shape).text);
}

static const char *describe_numbers(const Tensor *tensor, Arena *arena) {
    Strings numbers = {0};
    for (int64_t i = 0; i < shape_count(&tensor->shape); i++)
        PUSH(arena, numbers, arena_printf(arena, "%.7g", tensor_get(tensor, i)));
    return arena_printf(arena, "{%s}", text_join(arena, &numbers, ","));
}

static const char *describe_operand(const Value *value, Arena *arena) {
    if (!value) return "-";
    if (!value_is_constant(value)) return arena_printf(arena, "%%%d", value->id);
    if (value->known && shape_count(&value->shape) <= MAX_RANK) return describe_numbers(value->known, arena);
    return describe_type(value, arena);
}

static const char *describe_attribute(const Attribute *attribute, Arena *arena) {
    Tensor numbers = {attribute->ints ? TYPE_I64 : TYPE_F32, SHAPE(attribute->count),
                      attribute->ints ? (void *)attribute->ints : (void *)attribute->floats};
    const char *contents = "...";
    if (numbers.data) contents = describe_numbers(&numbers, arena);
    if (attribute->kind == ATTRIBUTE_STRING) contents = (const char *)attribute->strings->data;
    return arena_printf(arena, "%s=%s", attribute->name, contents);
}

static const char *describe_settings(const Node *node, Arena *arena) {
    KernelSpec spec = {0};
    if (op_has(node, OP_INTERNAL) && node->op->lower && node->op->lower(node, &spec))
        return spec.kind == KERNEL_MAP ? arena_printf(arena, "instructions=%d", spec.program.count)
                                       : arena_printf(arena, "scale=%.7g", spec.scale);
    Strings texts = {0};
    for (int i = 0; i < node->attributes.count; i++)
        PUSH(arena, texts, describe_attribute(&node->attributes.items[i], arena));
    return text_join(arena, &texts, " ");
}

static const char *describe_node(const Node *node, Arena *arena) {
    static const char *const joinings[] = {
        [JOINS_NONE] = "",
        [JOINS_AS_EPILOGUE] = "  + epilogue ",
        [JOINS_AS_SECOND_RESULT] = "  + second result ",
        [JOINS_AS_CONSUMER] = "  + consumer ",
    };
    Strings results = {0}, operands = {0};
    for (int slot = 0; slot < node->output_count; slot++) {
        const Value *result = node->outputs[slot];
        PUSH(arena, results, result ? arena_printf(arena, "%%%d %s", result->id, describe_type(result, arena)) : "-");
    }
    for (int slot = 0; slot < node->input_count; slot++)
        PUSH(arena, operands, describe_operand(node->inputs[slot], arena));

    const char *settings = describe_settings(node, arena);
    return arena_printf(arena, "%s%s = %s(%s)%s%s  ; %s", joinings[node->joins], text_join(arena, &results, ", "),
                        node->type, text_join(arena, &operands, ", "), *settings ? " " : "", settings,
                        node_label(node));
}

Strings graph_describe(const Graph *graph, Arena *arena) {
    Strings lines = {0};
    for (int i = 0; i < graph->inputs.count; i++) {
        const Value *input = graph->inputs.items[i];
        PUSH(arena, lines,
             arena_printf(arena, "input %%%d %s  ; %s", input->id, describe_type(input, arena), input->name));
    }
    EACH_NODE (node, graph) PUSH(arena, lines, describe_node(node, arena));
    for (int slot = 0; slot < graph->sink->input_count; slot++)
        PUSH(arena, lines, arena_printf(arena, "output %s", describe_operand(graph->sink->inputs[slot], arena)));
    return lines;
}
