/* Model to ModelProto. Weights are not copied into the message: they are streamed as it is written. */
#include "formats/onnx.h"
#include "formats/onnx_wire.h"

#include <inttypes.h>
#include <limits.h>

enum { SMALLEST_STREAMED = 1024, IR_WITH_NODE_METADATA = 10 };

typedef struct {
    ProtobufCBuffer buffer; /* first, so that protobuf-c hands the writer back to us */
    const SideFile *side;
    FILE *stream;
    int ir_version;
    Table streamed; /* constants whose address stands in the message for their bytes */
    Arena arena;
} Writer;

#define MESSAGE(writer, type, extra) wire_message(&pb__##type##__descriptor, extra, &(writer)->arena)
#define RESERVE(writer, message, field, count)                                                                         \
    ((message)->field = arena_alloc(&(writer)->arena, (size_t)(count) * sizeof *(message)->field))
#define APPEND(message, field, item) ((message)->field[(message)->n_##field] = (item), (message)->n_##field++)
#define SET(message, field, item) ((message)->has_##field = true, (message)->field = (item))

static const Bytes no_extra;

static Pb__Graph *write_graph(Writer *writer, const Graph *graph);

static char *optional(const char *text) {
    return text && *text ? (char *)text : NULL;
}

static ProtobufCBinaryData binary(Bytes bytes) {
    return (ProtobufCBinaryData){bytes.size, (uint8_t *)bytes.data};
}

static Pb__Entry *write_entry(Writer *writer, const char *key, const char *value) {
    Pb__Entry *entry = MESSAGE(writer, entry, no_extra);
    entry->key = (char *)key;
    entry->value = (char *)value;
    return entry;
}

static Pb__Tensor *write_tensor(Writer *writer, const Constant *constant, const char *name) {
    Arena *arena = &writer->arena;
    Pb__Tensor *tensor = MESSAGE(writer, tensor, constant->extra);
    tensor->name = (char *)name;
    tensor->n_dims = (size_t)constant->shape.rank;
    tensor->dims = (int64_t *)constant->shape.dims;
    SET(tensor, data_type, (int32_t)constant->type);
    size_t size = constant_size(constant);
    const Place *place = side_file_place(writer->side, constant);
    if (place) {
        SET(tensor, data_location, 1);
        RESERVE(writer, tensor, external_data, 3);
        APPEND(tensor, external_data, write_entry(writer, "location", writer->side->name));
        APPEND(tensor, external_data, write_entry(writer, "offset", arena_printf(arena, "%" PRIu64, place->offset)));
        APPEND(tensor, external_data, write_entry(writer, "length", arena_printf(arena, "%zu", size)));
    } else if (size >= SMALLEST_STREAMED) {
        SET(tensor, raw_data, binary((Bytes){(const uint8_t *)constant, size}));
        *table_slot_bytes(&writer->streamed, arena, &tensor->raw_data.data, sizeof(uint8_t *)) = tensor;
    } else if (constant->type != TYPE_STRING) {
        SET(tensor, raw_data, binary((Bytes){arena_alloc(arena, size), size}));
        constant_read(constant, tensor->raw_data.data);
    }
    return tensor;
}

static Pb__Shape *write_shape(Writer *writer, const Declaration *declared) {
    Pb__Shape *shape = MESSAGE(writer, shape, no_extra);
    RESERVE(writer, shape, dims, declared->shape.rank);
    for (int axis = 0; axis < declared->shape.rank; axis++) {
        Pb__Dimension *dim = MESSAGE(writer, dimension, no_extra);
        if (declared->shape.dims[axis] != UNKNOWN)
            SET(dim, value, declared->shape.dims[axis]);
        else if (declared->symbols)
            dim->symbol = (char *)declared->symbols[axis];
        APPEND(shape, dims, dim);
    }
    return shape;
}

static Pb__ValueInfo *write_value_info(Writer *writer, const char *name, const Declaration *declared) {
    Pb__ValueInfo *info = MESSAGE(writer, value_info, declared ? declared->extra : no_extra);
    info->name = (char *)name;
    if (!declared || !(declared->type || declared->whole_type.size)) return info;

    Pb__Type *type = wire_unpack(&pb__type__descriptor, declared->whole_type, &writer->arena);
    if (!declared->whole_type.size) {
        type->tensor = MESSAGE(writer, tensor_type, no_extra);
        if (declared->shape.rank != UNKNOWN) type->tensor->shape = write_shape(writer, declared);
    }
    if (type->tensor && declared->type) SET(type->tensor, element, (int32_t)declared->type);
    SET(info, type, binary(wire_pack(type, &writer->arena)));
    return info;
}

static Pb__Attribute *write_attribute(Writer *writer, const Attribute *attribute) {
    Pb__Attribute *message = MESSAGE(writer, attribute, attribute->extra);
    message->name = (char *)attribute->name;
    message->reference = (char *)attribute->reference;
    SET(message, kind, (int32_t)attribute->kind);
    switch (attribute->reference ? ATTRIBUTE_NONE : attribute->kind) {
    case ATTRIBUTE_FLOAT: SET(message, f, attribute->floats[0]); break;
    case ATTRIBUTE_INT: SET(message, i, attribute->ints[0]); break;
    case ATTRIBUTE_STRING: SET(message, s, binary(attribute->strings[0])); break;
    case ATTRIBUTE_TENSOR: message->t = write_tensor(writer, attribute->tensor, attribute->tensor->name); break;
    case ATTRIBUTE_GRAPH: message->g = write_graph(writer, attribute->graph); break;
    case ATTRIBUTE_FLOATS:
        message->n_floats = (size_t)attribute->count;
        message->floats = (float *)attribute->floats;
        break;
    case ATTRIBUTE_INTS:
        message->n_ints = (size_t)attribute->count;
        message->ints = (int64_t *)attribute->ints;
        break;
    case ATTRIBUTE_STRINGS:
        RESERVE(writer, message, strings, attribute->count);
        for (int i = 0; i < attribute->count; i++) APPEND(message, strings, binary(attribute->strings[i]));
        break;
    default: break;
    }
    return message;
}

static char **write_names(Writer *writer, Value *const *values, int count, size_t *written) {
    char **names = NEW_ARRAY(&writer->arena, char *, count);
    for (int i = 0; i < count; i++) names[i] = (char *)(values[i] ? values[i]->name : "");
    *written = (size_t)count;
    return names;
}

static Pb__Node *write_node(Writer *writer, const Node *node) {
    Pb__Node *message = MESSAGE(writer, node, node->extra);
    message->op_type = (char *)node->type;
    message->name = optional(node->name);
    message->domain = optional(node->domain);
    message->overload = optional(node->overload);
    message->inputs = write_names(writer, node->inputs, node->input_count, &message->n_inputs);
    message->outputs = write_names(writer, node->outputs, node->output_count, &message->n_outputs);
    RESERVE(writer, message, attributes, node->attributes.count);
    for (int i = 0; i < node->attributes.count; i++)
        APPEND(message, attributes, write_attribute(writer, &node->attributes.items[i]));
    RESERVE(writer, message, metadata, node->metadata.count + 2);
    for (int i = 0; i < node->metadata.count; i++)
        APPEND(message, metadata, write_entry(writer, node->metadata.items[i].key, node->metadata.items[i].value));
    if (node->scope) {
        APPEND(message, metadata, write_entry(writer, ONNX_SCOPE_KEY, node->scope));
        writer->ir_version = MAX(writer->ir_version, IR_WITH_NODE_METADATA);
    }

    if (node->guard_levels)
        APPEND(message, metadata,
               write_entry(writer, ONNX_GUARDS_KEY, arena_printf(&writer->arena, "%" PRIx64, node->guard_levels)));
    return message;
}

/* A function has no initializers, so those that a pass gave it become Constant nodes. */
static Pb__Node *write_constant_node(Writer *writer, Value *value) {
    Attribute attribute = {"value", ATTRIBUTE_TENSOR, 1, .tensor = value->constant};
    return write_node(
        writer, &(Node){.type = "Constant", .output_count = 1, .outputs = &value, .attributes = {&attribute, 1, 1}});
}

static Pb__Node **write_nodes(Writer *writer, const Graph *graph, size_t *count) {
    LIST(Pb__Node *) nodes = {0};
    if (graph->function && !graph->owner)
        for (int i = 0; i < graph->initializers.count; i++)
            PUSH(&writer->arena, nodes, write_constant_node(writer, graph->initializers.items[i]));
    EACH_NODE (node, graph) PUSH(&writer->arena, nodes, write_node(writer, node));
    *count = (size_t)nodes.count;
    return nodes.items;
}

static Pb__ValueInfo **write_declarations(Writer *writer, const Graph *graph, size_t *count) {
    bool in_function = graph->function && !graph->owner;
    Values values = {0};
    if (in_function)
        for (int i = 0; i < graph->inputs.count; i++) PUSH(&writer->arena, values, graph->inputs.items[i]);
    for (int i = 0; i < graph->initializers.count; i++)
        if (!graph->initializers.items[i]->is_input) PUSH(&writer->arena, values, graph->initializers.items[i]);
    EACH_NODE (node, graph)
        for (int slot = 0; slot < node->output_count; slot++)
            if (node->outputs[slot] && node->outputs[slot]->declared) PUSH(&writer->arena, values, node->outputs[slot]);

    Pb__ValueInfo **infos = NEW_ARRAY(&writer->arena, Pb__ValueInfo *, values.count);
    for (int i = 0; i < values.count; i++) {
        const Value *value = values.items[i];
        if (value->declared && (in_function || !value_is_output(value)))
            infos[(*count)++] = write_value_info(writer, value->name, value->declared);
    }
    return infos;
}

static Pb__Graph *write_graph(Writer *writer, const Graph *graph) {
    Pb__Graph *message = MESSAGE(writer, graph, graph->extra);
    message->name = (char *)(*graph->name ? graph->name : "graph");
    message->nodes = write_nodes(writer, graph, &message->n_nodes);
    message->value_info = write_declarations(writer, graph, &message->n_value_info);
    RESERVE(writer, message, inputs, graph->inputs.count + graph->initializers.count);
    RESERVE(writer, message, initializers, graph->initializers.count);
    RESERVE(writer, message, sparse_initializers, graph->initializers.count);
    RESERVE(writer, message, outputs, graph->sink->input_count);
    for (int i = 0; i < graph->inputs.count; i++)
        APPEND(message, inputs,
               write_value_info(writer, graph->inputs.items[i]->name, graph->inputs.items[i]->declared));

    for (int i = 0; i < graph->initializers.count; i++) {
        const Value *value = graph->initializers.items[i];
        if (value->constant->sparse)
            APPEND(message, sparse_initializers, binary(value->constant->extra));
        else
            APPEND(message, initializers, write_tensor(writer, value->constant, value->name));
        if (writer->ir_version < 4 && !graph->owner && !value->is_input)
            APPEND(message, inputs,
                   write_value_info(writer, value->name, &(Declaration){.type = value->type, .shape = value->shape}));
    }

    for (int slot = 0; slot < graph->sink->input_count; slot++)
        APPEND(message, outputs,
               write_value_info(writer, graph->sink->inputs[slot]->name, graph->sink->inputs[slot]->declared));
    return message;
}

static Pb__Opset **write_opsets(Writer *writer, const Opsets *opsets, size_t *count) {
    Pb__Opset **messages = NEW_ARRAY(&writer->arena, Pb__Opset *, opsets->count);
    for (int i = 0; i < opsets->count; i++) {
        messages[i] = MESSAGE(writer, opset, no_extra);
        messages[i]->domain = (char *)opsets->items[i].domain;
        SET(messages[i], version, opsets->items[i].version);
    }
    *count = (size_t)opsets->count;
    return messages;
}

static Pb__Function *write_function(Writer *writer, const Function *function) {
    const Graph *body = function->body;
    Pb__Function *message = MESSAGE(writer, function, function->extra);
    message->name = (char *)function->name;
    message->domain = (char *)function->domain;
    message->overload = optional(function->overload);
    message->inputs = write_names(writer, body->inputs.items, body->inputs.count, &message->n_inputs);
    message->outputs = write_names(writer, body->sink->inputs, body->sink->input_count, &message->n_outputs);
    message->n_parameters = (size_t)function->parameters.count;
    message->parameters = (char **)function->parameters.items;
    message->opsets = write_opsets(writer, &function->opsets, &message->n_opsets);
    message->nodes = write_nodes(writer, body, &message->n_nodes);
    message->value_info = write_declarations(writer, body, &message->n_value_info);
    RESERVE(writer, message, defaults, function->defaults.count);
    for (int i = 0; i < function->defaults.count; i++)
        APPEND(message, defaults, write_attribute(writer, &function->defaults.items[i]));
    return message;
}

static const ProtobufCMessage *write_model(Writer *writer, const Model *model) {
    Pb__Model *message = MESSAGE(writer, model, model->extra);
    writer->ir_version = model->ir_version;
    message->graph = write_graph(writer, model->graph);
    message->opsets = write_opsets(writer, &model->opsets, &message->n_opsets);
    RESERVE(writer, message, functions, model->functions.count);
    for (int i = 0; i < model->functions.count; i++)
        APPEND(message, functions, write_function(writer, model->functions.items[i]));
    SET(message, ir_version, writer->ir_version);
    return &message->base;
}

bool onnx_fits_one_file(const Model *model) {
    Writer writer = {.side = &(SideFile){0}};
    bool fits = protobuf_c_message_get_packed_size(write_model(&writer, model)) <= INT_MAX;
    arena_free(&writer.arena);
    return fits;
}

static void put_piece(void *stream, Bytes piece) {
    if (piece.size) fwrite_unlocked(piece.data, 1, piece.size, stream);
}

static void put(ProtobufCBuffer *buffer, size_t size, const uint8_t *data) {
    Writer *writer = (Writer *)buffer;
    if (size >= SMALLEST_STREAMED && table_get_bytes(&writer->streamed, &data, sizeof data))
        constant_stream((const Constant *)data, put_piece, writer->stream);
    else
        put_piece(writer->stream, (Bytes){data, size});
}

bool onnx_write(const Model *model, const SideFile *side, FILE *stream, Error *error) {
    Writer writer = {.buffer = {put}, .side = side, .stream = stream};
    const ProtobufCMessage *message = write_model(&writer, model);
    bool fits = protobuf_c_message_get_packed_size(message) <= INT_MAX;
    if (fits) protobuf_c_message_pack_to_buffer(message, &writer.buffer);
    arena_free(&writer.arena);
    return fits || FAIL_UNSUPPORTED(error, "even without its weights the graph is above ONNX's limit of 2 GiB");
}
