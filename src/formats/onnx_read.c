/* ModelProto to Model. */
#include "formats/onnx.h"
#include "formats/onnx_wire.h"
#include "ir/link.h"

#include <stdlib.h>

typedef struct {
    Model *model;
    Arena *arena;
    Arena scratch;
    Error *error;
} Reader;

static bool read_graph(Reader *reader, const Pb__Graph *message, Graph *graph, const Linker *outer);

static const char *text(const Reader *reader, const char *field) {
    return field && *field ? arena_strdup(reader->arena, field) : "";
}

static const char *domain(const Reader *reader, const char *field) {
    return text(reader, field && strcmp(field, "ai.onnx") != 0 ? field : NULL);
}

static bool in_file(const Reader *reader) {
    return FAIL_IN(reader->error, "%s", reader->model->path);
}

static bool in_named(const Reader *reader, const char *what, const char *name) {
    return FAIL_IN(reader->error, "%s: %s \"%s\"", reader->model->path, what, name ? name : "");
}

static const Bytes *copy_strings(const Reader *reader, const ProtobufCBinaryData *strings, size_t count) {
    Bytes *copies = NEW_ARRAY(reader->arena, Bytes, count);
    for (size_t i = 0; i < count; i++)
        copies[i] =
            (Bytes){(uint8_t *)arena_strndup(reader->arena, (char *)strings[i].data, strings[i].len), strings[i].len};
    return copies;
}

/* The oldest files do not state the kind. */
static AttributeKind kind_of(const Pb__Attribute *message) {
    const bool present[] = {false,      message->has_f,    message->has_i,  message->has_s,    message->t,
                            message->g, message->n_floats, message->n_ints, message->n_strings};
    if (message->kind) return (AttributeKind)message->kind;
    for (int kind = 0; kind < COUNT_OF(present); kind++)
        if (present[kind]) return (AttributeKind)kind;
    return ATTRIBUTE_NONE;
}

/* Leaves a subgraph for later, when the names that it may capture are known. */
static bool read_attribute(Reader *reader, const Pb__Attribute *message, Attributes *attributes) {
    Arena *arena = reader->arena;
    Attribute attribute = {text(reader, message->name), kind_of(message), 1, .extra = wire_extra(message, arena)};
    if (message->reference && *message->reference) attribute.reference = text(reader, message->reference);
    switch (attribute.reference ? ATTRIBUTE_NONE : attribute.kind) {
    case ATTRIBUTE_FLOAT: attribute.floats = arena_copy(arena, &message->f, sizeof message->f); break;
    case ATTRIBUTE_INT: attribute.ints = arena_copy(arena, &message->i, sizeof message->i); break;
    case ATTRIBUTE_STRING: attribute.strings = copy_strings(reader, &message->s, 1); break;
    case ATTRIBUTE_FLOATS:
        attribute.count = (int)message->n_floats;
        attribute.floats = arena_copy(arena, message->floats, message->n_floats * sizeof(float));
        break;
    case ATTRIBUTE_INTS:
        attribute.count = (int)message->n_ints;
        attribute.ints = arena_copy(arena, message->ints, message->n_ints * sizeof(int64_t));
        break;
    case ATTRIBUTE_STRINGS:
        attribute.count = (int)message->n_strings;
        attribute.strings = copy_strings(reader, message->strings, message->n_strings);
        break;
    case ATTRIBUTE_TENSOR: {
        Constant *tensor = NEW(arena, Constant);
        if (!(message->t ? wire_constant(message->t, reader->model, arena, tensor, reader->error)
                         : FAIL(reader->error, "it holds no tensor")))
            return FAIL_IN(reader->error, "attribute \"%s\"", attribute.name);
        if (message->t->name && *message->t->name) tensor->name = text(reader, message->t->name);
        attribute.tensor = tensor;
        break;
    }
    case ATTRIBUTE_GRAPH:
        if (!message->g) return FAIL(reader->error, "attribute \"%s\" holds no graph", attribute.name);
        break;
    default: attribute.count = 0;
    }
    PUSH(arena, *attributes, attribute);
    return true;
}

static void read_metadata(const Reader *reader, const Pb__Node *message, Node *node) {
    for (size_t i = 0; i < message->n_metadata; i++) {
        Property property = {text(reader, message->metadata[i]->key), text(reader, message->metadata[i]->value)};
        if (!strcmp(property.key, ONNX_SCOPE_KEY))
            node->scope = property.value;
        else if (!strcmp(property.key, ONNX_GUARDS_KEY))
            node->guard_levels = strtoull(property.value, NULL, 16);
        else
            PUSH(reader->arena, node->metadata, property);
    }
}

static bool define_node(Reader *reader, const Pb__Node *message, Linker *linker) {
    Node *node = graph_add_node(linker->graph, NULL, text(reader, message->op_type), (int)message->n_inputs,
                                (int)message->n_outputs);
    node->name = text(reader, message->name);
    node->domain = domain(reader, message->domain);
    node->overload = text(reader, message->overload);
    node->extra = wire_extra(message, reader->arena);
    read_metadata(reader, message, node);
    bool ok = linker_add_results(linker, node, (const char *const *)message->outputs, reader->error);
    if (ok && !*node->type) ok = FAIL(reader->error, "the node has no op type");
    for (size_t i = 0; ok && i < message->n_attributes; i++)
        ok = read_attribute(reader, message->attributes[i], &node->attributes);
    return ok || node_blame(node, reader->error);
}

static bool connect_node(Reader *reader, const Pb__Node *message, Node *node, const Linker *linker) {
    for (int slot = 0; slot < node->input_count; slot++)
        if (!linker_connect(linker, node, slot, message->inputs[slot], reader->error))
            return node_blame(node, reader->error);
    for (int i = 0; i < node->attributes.count; i++) {
        Attribute *attribute = &node->attributes.items[i];
        if (attribute->kind != ATTRIBUTE_GRAPH || attribute->reference) continue;
        attribute->graph = graph_create(reader->model, node, NULL);
        if (!read_graph(reader, message->attributes[i]->g, attribute->graph, linker)) return false;
    }
    return true;
}

static bool read_nodes(Reader *reader, Pb__Node *const *messages, size_t count, Linker *linker) {
    for (size_t i = 0; i < count; i++)
        if (!define_node(reader, messages[i], linker)) return false;
    EACH_NODE (node, linker->graph)
        if (!connect_node(reader, *messages++, node, linker)) return false;
    return true;
}

/* The first declaration of a value stands. One for a name that does not exist is stale, and dropped. */
static bool declare(Reader *reader, const Pb__ValueInfo *message, Value *value) {
    if (!value || value->declared) return true;
    value->declared = NEW(reader->arena, Declaration);
    if (!onnx_read_type((Bytes){message->type.data, message->type.len}, reader->arena, value->declared, reader->error))
        return in_named(reader, "tensor", value->name);
    value->declared->extra = wire_extra(message, reader->arena);
    return true;
}

static bool declare_all(Reader *reader, Pb__ValueInfo *const *messages, size_t count, const Linker *linker) {
    for (size_t i = 0; i < count; i++)
        if (messages[i]->name && !declare(reader, messages[i], linker_local(linker, messages[i]->name))) return false;
    return true;
}

static bool add_output(Reader *reader, const Linker *linker, const char *name) {
    Node *sink = linker->graph->sink;
    return linker_connect(linker, sink, sink->input_count, name ? name : "", reader->error) ||
           in_named(reader, "output", name);
}

static bool read_initializers(Reader *reader, const Pb__Graph *message, Linker *linker) {
    for (size_t i = 0; i < message->n_initializers; i++) {
        const char *name = text(reader, message->initializers[i]->name);
        Constant *constant = NEW(reader->arena, Constant);
        if (!wire_constant(message->initializers[i], reader->model, reader->arena, constant, reader->error) ||
            !linker_define(linker, graph_add_initializer(linker->graph, name, constant), reader->error))
            return in_named(reader, "weight", name);
    }

    for (size_t i = 0; i < message->n_sparse_initializers; i++) {
        ProtobufCBinaryData bytes = message->sparse_initializers[i];
        Constant *constant = NEW(reader->arena, Constant);
        *constant = (Constant){.shape = UNKNOWN_SHAPE,
                               .sparse = true,
                               .extra = {arena_copy(reader->arena, bytes.data, bytes.len), bytes.len}};
        const Pb__SparseTensor *sparse = wire_unpack(&pb__sparse_tensor__descriptor, constant->extra, &reader->scratch);
        const char *name = text(reader, sparse && sparse->values ? sparse->values->name : NULL);
        if (!linker_define(linker, graph_add_initializer(linker->graph, name, constant), reader->error))
            return in_named(reader, "sparse weight", name);
    }
    return true;
}

static bool read_graph(Reader *reader, const Pb__Graph *message, Graph *graph, const Linker *outer) {
    Linker linker = {.graph = graph, .outer = outer, .scratch = &reader->scratch};
    graph->name = text(reader, message->name);
    graph->extra = wire_extra(message, reader->arena);
    if (!read_initializers(reader, message, &linker)) return false;

    for (size_t i = 0; i < message->n_inputs; i++) {
        const char *name = message->inputs[i]->name ? message->inputs[i]->name : "";
        /* Up to IR version 3 every weight has to be listed as an input, and none is meant as one. */
        Value *value = linker_local(&linker, name);
        if (value && value->constant && !outer && reader->model->ir_version < 4) continue;
        if (!linker_add_input(&linker, name, &value, reader->error)) return in_named(reader, "input", name);
        if (!declare(reader, message->inputs[i], value)) return false;
    }

    if (!read_nodes(reader, message->nodes, message->n_nodes, &linker)) return false;
    for (size_t i = 0; i < message->n_outputs; i++)
        if (!add_output(reader, &linker, message->outputs[i]->name)) return false;
    return declare_all(reader, message->outputs, message->n_outputs, &linker) &&
           declare_all(reader, message->value_info, message->n_value_info, &linker);
}

static Opsets read_opsets(const Reader *reader, Pb__Opset *const *messages, size_t count) {
    Opsets opsets = {0};
    for (size_t i = 0; i < count; i++)
        PUSH(reader->arena, opsets, (Opset){domain(reader, messages[i]->domain), (int)messages[i]->version});
    return opsets;
}

static bool read_function(Reader *reader, const Pb__Function *message) {
    Function *function = NEW(reader->arena, Function);
    *function =
        (Function){text(reader, message->name), domain(reader, message->domain), text(reader, message->overload)};
    function->opsets = read_opsets(reader, message->opsets, message->n_opsets);
    function->extra = wire_extra(message, reader->arena);
    function->body = graph_create(reader->model, NULL, function);
    PUSH(reader->arena, reader->model->functions, function);
    Linker linker = {.graph = function->body, .scratch = &reader->scratch};
    bool ok = true;
    Value *input;
    for (size_t i = 0; i < message->n_parameters; i++)
        PUSH(reader->arena, function->parameters, text(reader, message->parameters[i]));
    for (size_t i = 0; ok && i < message->n_defaults; i++)
        ok = kind_of(message->defaults[i]) == ATTRIBUTE_GRAPH
                 ? FAIL_UNSUPPORTED(reader->error, "a graph as an attribute's default is not supported")
                 : read_attribute(reader, message->defaults[i], &function->defaults);

    for (size_t i = 0; ok && i < message->n_inputs; i++)
        ok = linker_add_input(&linker, message->inputs[i], &input, reader->error);
    if (!ok) return in_named(reader, "function", function->name);
    ok = read_nodes(reader, message->nodes, message->n_nodes, &linker);
    for (size_t i = 0; ok && i < message->n_outputs; i++) ok = add_output(reader, &linker, message->outputs[i]);
    return ok && declare_all(reader, message->value_info, message->n_value_info, &linker);
}

static bool read_model(Reader *reader, Bytes bytes) {
    Model *model = reader->model;
    const Pb__Model *message =
        wire_unpack_without_weights(&pb__model__descriptor, bytes, model->files.count, &reader->scratch, reader->error);
    if (!message) return in_file(reader);

    if (!message->graph || (!message->n_opsets && message->ir_version >= 3))
        return FAIL(reader->error, "not a whole ONNX model: it has no %s; the file may be truncated",
                    message->graph ? "opset" : "graph") ||
               in_file(reader);
    model->ir_version = (int)message->ir_version;
    model->opsets = read_opsets(reader, message->opsets, message->n_opsets);
    if (!model->opsets.count) PUSH(reader->arena, model->opsets, (Opset){"", 1});
    model->extra = wire_extra(message, reader->arena);
    bool ok = read_graph(reader, message->graph, model->graph, NULL);
    for (size_t i = 0; ok && i < message->n_functions; i++) ok = read_function(reader, message->functions[i]);
    return ok;
}

bool onnx_read(Model *model, Bytes bytes, Error *error) {
    Reader reader = {.model = model, .arena = &model->arena, .error = error};
    bool ok = read_model(&reader, bytes);
    arena_free(&reader.scratch);
    return ok;
}
