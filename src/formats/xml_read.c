/* XML to Model. */
#include "base/text.h"
#include "formats/onnx.h"
#include "formats/onnx_wire.h"
#include "formats/xml.h"
#include "formats/xml_document.h"
#include "formats/xml_values.h"
#include "ir/link.h"

#include <inttypes.h>
#include <stdlib.h>

#define SCOPE_CONTENTS "input const value op output scope guard"
#define GRAPH_CONTENTS SCOPE_CONTENTS " extra"

typedef struct {
    Model *model;
    Arena *arena;
    Arena scratch;
    AttributeTyper *typer;
    const char *weights;
    int nesting;
    Error *error;
} Reader;

/* An element of a graph, and the scopes around it. */
typedef struct {
    const Element *element;
    const char *scope;
    int depth;
    uint64_t guard_levels;
    Node *node;
} Item;
typedef LIST(Item) Items;

static bool read_graph(Reader *reader, const Element *element, Graph *graph, const Linker *outer);

static const char *text_of(Reader *reader, const Element *element, const char *attribute) {
    return xml_unescape_text(reader->arena, element_get(element, attribute));
}

static bool name_of(Reader *reader, const Element *element, const char **name) {
    if (!element_require(element, "name", name, reader->error)) return false;
    *name = xml_unescape_text(reader->arena, *name);
    return true;
}

static Strings names_in(Reader *reader, const Element *element, const char *attribute) {
    Strings names = {0};
    if (element_get(element, attribute))
        text_split(&reader->scratch, element_get(element, attribute), XML_SEPARATORS, &names);
    for (int i = 0; i < names.count; i++)
        names.items[i] = (const char *)xml_parse_item(names.items[i], &reader->scratch).data;
    return names;
}

/* Reads a child that holds ONNX fields in wire format. */
static bool read_wire(Reader *reader, const Element *element, const char *name, Bytes *bytes) {
    const Element *child = element_child(element, name);
    return !child ||
           (xml_parse_hex(element_text(child, &reader->scratch), bytes, reader->arena, reader->error) &&
            (wire_unpack(&pb__extra__descriptor, *bytes, &reader->scratch) ||
             FAIL(reader->error, "these are not protobuf fields"))) ||
           element_blame(child, reader->error);
}

static bool view_weights(Reader *reader, const Element *element, int64_t offset, int64_t size, Constant *constant) {
    Bytes file;
    const char *expected = element_get(element, "xxh3");
    if (!reader->weights) return FAIL(reader->error, "it has an offset, but <model> names no weights file");
    if (!side_file_map(reader->model, reader->weights, &file, reader->error) ||
        !side_file_view(file, offset, size, constant, reader->error))
        return false;
    if (!expected) return true;

    char *end;
    uint64_t actual = side_file_checksum(constant);
    return (strtoull(expected, &end, 16) == actual && !*end) ||
           FAIL(reader->error,
                "wrong checksum: its bytes in %s have xxh3 %016" PRIx64
                ", not %s; that file is damaged or belongs to another model",
                reader->weights, actual, expected);
}

static bool read_constant(Reader *reader, const Element *element, Constant *constant) {
    Error *error = reader->error;
    const char *type, *shape = element_get(element, "shape"), *hex = element_get(element, "hex");
    if (!element_allow(element, "name type shape offset size xxh3 hex", "extra sparse", error)) return false;

    if (element_child(element, "sparse")) {
        *constant = (Constant){.shape = UNKNOWN_SHAPE, .sparse = true};
        return read_wire(reader, element, "sparse", &constant->extra);
    }

    int64_t offset = 0, size = UNKNOWN;
    if (!element_require(element, "type", &type, error) || !read_wire(reader, element, "extra", &constant->extra) ||
        !element_int(element, "offset", &offset, error) || !element_int(element, "size", &size, error))
        return false;

    bool ok = xml_parse_type(type, &constant->type, error) &&
              xml_parse_shape(shape ? shape : "", &constant->shape, NULL, &reader->scratch, error) &&
              shape_check(&constant->shape, error);
    Tensor tensor = constant_stored(constant);
    if (ok && dtype_bits(tensor.type)) size = (int64_t)tensor_bytes(&tensor);
    if (ok && element_get(element, "offset")) {
        ok = view_weights(reader, element, offset, size, constant);
    } else if (ok && hex) {
        ok = xml_parse_hex(hex, &constant->bytes, reader->arena, error) &&
             (size == UNKNOWN || (size_t)size == constant->bytes.size ||
              FAIL(error, "it needs %" PRId64 " bytes, and has %zu", size, constant->bytes.size));
    } else if (ok) {
        ok = xml_parse_numbers(element_text(element, &reader->scratch), &tensor, reader->arena, error);
        constant->bytes = (Bytes){tensor.data, (size_t)size};
    }
    return ok || FAIL_IN(error, "\"%s\"", text_of(reader, element, "name")) || element_blame(element, error);
}

static bool declare(Reader *reader, const Element *element, Value *value) {
    Error *error = reader->error;
    const char *type = element_get(element, "type"), *shape = element_get(element, "shape");
    if (!element_allow(element, "name type shape", "extra onnx-type", error)) return false;
    if (value->declared || (!type && !shape && !element->first)) return true;

    Declaration *declared = value->declared = NEW(reader->arena, Declaration);
    Bytes whole_type = {0};
    if (!read_wire(reader, element, "onnx-type", &whole_type)) return false;

    bool ok = onnx_read_type(whole_type, reader->arena, declared, error);
    if (ok && type) ok = xml_parse_type(type, &declared->type, error);
    if (ok && shape && !whole_type.size)
        ok = xml_parse_shape(shape, &declared->shape, &declared->symbols, reader->arena, error);
    return ok ? read_wire(reader, element, "extra", &declared->extra) : element_blame(element, error);
}

static bool read_tensor_attribute(Reader *reader, const Element *element, Attribute *attribute) {
    Constant *tensor = NEW(reader->arena, Constant);
    if (!read_constant(reader, element, tensor)) return false;
    if (tensor->sparse)
        return FAIL(reader->error, "a tensor attribute cannot be sparse") || element_blame(element, reader->error);
    if (element_get(element, "name")) tensor->name = text_of(reader, element, "name");
    attribute->tensor = tensor;
    return true;
}

/* `node` and `linker` are NULL for the default of a function's parameter. */
static bool read_attribute(Reader *reader, const Element *element, Node *node, const Linker *linker,
                           Attributes *attributes) {
    Error *error = reader->error;
    Attribute attribute = {0};
    const char *type;
    if (!element_allow(element, "name type ref", "const graph extra", error) ||
        !name_of(reader, element, &attribute.name) || !element_require(element, "type", &type, error) ||
        !read_wire(reader, element, "extra", &attribute.extra))
        return false;
    if (!xml_parse_kind(type, &attribute.kind, error)) return element_blame(element, error);

    const char *holds = attribute.kind == ATTRIBUTE_GRAPH ? "graph" : "const";
    const Element *child = element_child(element, holds);
    if (element_get(element, "ref")) {
        attribute.reference = text_of(reader, element, "ref");
    } else if (attribute.kind == ATTRIBUTE_TENSOR && child) {
        if (!read_tensor_attribute(reader, child, &attribute)) return false;
    } else if (attribute.kind == ATTRIBUTE_GRAPH && child && node) {
        attribute.graph = graph_create(reader->model, node, NULL);
        if (!element_allow(child, "name", GRAPH_CONTENTS, error) || !read_graph(reader, child, attribute.graph, linker))
            return false;
    } else if (attribute.kind == ATTRIBUTE_TENSOR || attribute.kind == ATTRIBUTE_GRAPH) {
        return FAIL(error, "it needs a <%s> inside it, in an <op>", holds) || element_blame(element, error);
    } else if (attribute.kind && attribute.kind <= ATTRIBUTE_STRINGS &&
               !xml_parse_attribute(element_text(element, &reader->scratch), &attribute, reader->arena, error)) {
        return element_blame(element, error);
    }
    PUSH(reader->arena, *attributes, attribute);
    return true;
}

static bool read_short_attribute(Reader *reader, Property property, Node *node) {
    Attribute attribute = {.name = arena_strdup(reader->arena, property.key)};
    if (!*node->domain &&
        !reader->typer(node->type, graph_opset(node->graph), property.key, &attribute.kind, reader->error))
        return false;
    if (!attribute.kind) attribute.kind = xml_guess_kind(property.value, &reader->scratch);
    if (!xml_parse_attribute(property.value, &attribute, reader->arena, reader->error))
        return FAIL_IN(reader->error, "attribute \"%s\"", property.key);
    PUSH(reader->arena, node->attributes, attribute);
    return true;
}

static bool define_op(Reader *reader, Item *item, Linker *linker) {
    const Element *element = item->element;
    const char *type;
    if (!element_require(element, "type", &type, reader->error) ||
        !element_allow(element, NULL, "attribute meta extra", reader->error))
        return false;

    Strings outputs = names_in(reader, element, "out");
    Node *node = item->node = graph_add_node(linker->graph, NULL, xml_unescape_text(reader->arena, type),
                                             names_in(reader, element, "in").count, outputs.count);
    node->line = element->line;
    node->name = text_of(reader, element, "name");
    node->domain = text_of(reader, element, "domain");
    node->overload = text_of(reader, element, "overload");
    node->scope = item->scope;
    node->guard_levels = item->guard_levels;
    bool ok = *node->type ? linker_add_results(linker, node, outputs.items, reader->error)
                          : FAIL(reader->error, "the node has no op type");
    for (int i = 0; ok && i < element->attributes.count; i++)
        if (!xml_is_op_keyword(element->attributes.items[i].key))
            ok = read_short_attribute(reader, element->attributes.items[i], node);
    return ok ? read_wire(reader, element, "extra", &node->extra) : node_blame(node, reader->error);
}

static bool connect_op(Reader *reader, Item *item, Linker *linker) {
    Node *node = item->node;
    Strings inputs = names_in(reader, item->element, "in");
    for (int slot = 0; slot < inputs.count; slot++)
        if (!linker_connect(linker, node, slot, inputs.items[slot], reader->error))
            return node_blame(node, reader->error);

    for (const Element *child = item->element->first; child; child = child->next) {
        if (element_is(child, "attribute") && !read_attribute(reader, child, node, linker, &node->attributes))
            return false;
        if (element_is(child, "meta"))
            PUSH(reader->arena, node->metadata,
                 (Property){text_of(reader, child, "key"), text_of(reader, child, "value")});
    }
    return true;
}

static bool flatten(Reader *reader, Item parent, Items *items);

static bool enter_scope(Reader *reader, Item item, Items *items) {
    const Element *element = item.element;
    if (!element_allow(element, "name", SCOPE_CONTENTS, reader->error)) return false;
    Strings parts = {0};
    text_split(&reader->scratch, text_of(reader, element, "name"), "/", &parts);
    if (!parts.count) PUSH(&reader->scratch, parts, element->name);
    item.depth += parts.count;
    if (item.depth > MAX_SCOPE_DEPTH)
        return FAIL_UNSUPPORTED(reader->error, "scopes nest deeper than the limit of %d", MAX_SCOPE_DEPTH) ||
               element_blame(element, reader->error);
    item.scope = arena_printf(reader->arena, "%s%s%s", item.scope ? item.scope : "", item.scope ? "/" : "",
                              text_join(&reader->scratch, &parts, "/"));
    if (element_is(element, "guard")) item.guard_levels |= (uint64_t)1 << (item.depth - 1);
    int first = items->count;
    if (!flatten(reader, item, items)) return false;

    for (int i = first; i < items->count; i++)
        if (element_is(items->items[i].element, "op")) return true;
    /* Guards travel on their nodes, so an empty one would be forgotten, and the rest of the model demoted. */
    return !element_is(element, "guard") || FAIL(reader->error, "it holds no <op>") ||
           element_blame(element, reader->error);
}

static bool flatten(Reader *reader, Item parent, Items *items) {
    for (const Element *child = parent.element->first; child; child = child->next) {
        Item item = parent;
        item.element = child;
        if (!element_is(child, "scope") && !element_is(child, "guard"))
            PUSH(&reader->scratch, *items, item);
        else if (!enter_scope(reader, item, items))
            return false;
    }
    return true;
}

static bool define_const(Reader *reader, Item *item, Linker *linker) {
    const char *name;
    Constant *constant = NEW(reader->arena, Constant);
    return name_of(reader, item->element, &name) && read_constant(reader, item->element, constant) &&
           (linker_define(linker, graph_add_initializer(linker->graph, name, constant), reader->error) ||
            element_blame(item->element, reader->error));
}

static bool define_input(Reader *reader, Item *item, Linker *linker) {
    const char *name;
    Value *value;
    bool of_model = linker->graph == reader->model->graph;
    if (of_model && !item->element->first && !element_require(item->element, "type", &name, reader->error))
        return false;
    return name_of(reader, item->element, &name) &&
           (linker_add_input(linker, name, &value, reader->error) ? declare(reader, item->element, value)
                                                                  : element_blame(item->element, reader->error));
}

static bool connect_output(Reader *reader, Item *item, Linker *linker) {
    const char *name;
    Node *sink = linker->graph->sink;
    if (!name_of(reader, item->element, &name)) return false;
    if (!linker_connect(linker, sink, sink->input_count, name, reader->error))
        return element_blame(item->element, reader->error);
    return declare(reader, item->element, sink->inputs[sink->input_count - 1]);
}

static bool declare_value(Reader *reader, Item *item, Linker *linker) {
    const char *name;
    if (!name_of(reader, item->element, &name)) return false;
    Value *value = linker_local(linker, name);
    return value ? declare(reader, item->element, value)
                 : FAIL(reader->error, "tensor \"%s\" is not defined in this graph", name) ||
                       element_blame(item->element, reader->error);
}

static bool read_graph(Reader *reader, const Element *element, Graph *graph, const Linker *outer) {
    /* In this order, so that the elements may come in any. */
    static const struct {
        const char *element;
        bool (*read)(Reader *, Item *, Linker *);
    } stages[] = {{"const", define_const}, {"input", define_input},    {"op", define_op},
                  {"op", connect_op},      {"output", connect_output}, {"value", declare_value}};
    if (reader->nesting++ > MAX_NESTING)
        return FAIL_UNSUPPORTED(reader->error, "graphs nest deeper than the limit of %d", MAX_NESTING) ||
               element_blame(element, reader->error);
    Linker linker = {.graph = graph, .outer = outer, .scratch = &reader->scratch};
    Items items = {0};
    graph->name = text_of(reader, element, "name");
    bool ok = read_wire(reader, element, "extra", &graph->extra) && flatten(reader, (Item){.element = element}, &items);
    for (int stage = 0; stage < COUNT_OF(stages); stage++)
        for (int i = 0; ok && i < items.count; i++)
            if (element_is(items.items[i].element, stages[stage].element))
                ok = stages[stage].read(reader, &items.items[i], &linker);
    reader->nesting--;
    return ok;
}

static bool read_opsets(Reader *reader, const Element *element, Opsets *opsets) {
    int64_t version = 0;
    if (!element_int(element, "opset", &version, reader->error)) return false;
    if (element_get(element, "opset")) PUSH(reader->arena, *opsets, (Opset){"", (int)version});
    for (const Element *child = element->first; child; child = child->next) {
        if (!element_is(child, "import")) continue;
        version = 1;
        if (!element_allow(child, "domain version", "", reader->error) ||
            !element_int(child, "version", &version, reader->error))
            return false;
        PUSH(reader->arena, *opsets, (Opset){text_of(reader, child, "domain"), (int)version});
    }
    return true;
}

static bool read_function(Reader *reader, const Element *element) {
    Function *function = NEW(reader->arena, Function);
    if (!element_allow(element, "name domain overload opset parameters", GRAPH_CONTENTS " import attribute",
                       reader->error) ||
        !name_of(reader, element, &function->name) || !read_opsets(reader, element, &function->opsets))
        return false;

    function->domain = text_of(reader, element, "domain");
    function->overload = text_of(reader, element, "overload");
    Strings parameters = names_in(reader, element, "parameters");
    for (int i = 0; i < parameters.count; i++)
        PUSH(reader->arena, function->parameters, arena_strdup(reader->arena, parameters.items[i]));
    for (const Element *child = element->first; child; child = child->next)
        if (element_is(child, "attribute") && !read_attribute(reader, child, NULL, NULL, &function->defaults))
            return false;
    function->body = graph_create(reader->model, NULL, function);
    PUSH(reader->arena, reader->model->functions, function);
    return read_wire(reader, element, "extra", &function->extra) && read_graph(reader, element, function->body, NULL);
}

static bool read_model(Reader *reader, const Element *root) {
    enum { IR_WITH_FUNCTIONS = 8 };
    Model *model = reader->model;
    int64_t ir_version = element_child(root, "function") ? IR_WITH_FUNCTIONS : 0;
    if (!element_allow(root, "version opset ir name weights", GRAPH_CONTENTS " import function model-extra",
                       reader->error) ||
        !read_opsets(reader, root, &model->opsets) || !element_int(root, "ir", &ir_version, reader->error) ||
        !read_wire(reader, root, "model-extra", &model->extra))
        return false;
    if (!model->opsets.count) return element_require(root, "opset", &(const char *){NULL}, reader->error);

    model->ir_version = (int)ir_version;
    if (!element_get(root, "ir")) model_require_ir_for(model, graph_opset(model->graph));
    if (element_get(root, "weights")) reader->weights = text_of(reader, root, "weights");
    bool ok = read_graph(reader, root, model->graph, NULL);
    for (const Element *child = root->first; ok && child; child = child->next)
        if (element_is(child, "function")) ok = read_function(reader, child);
    return ok;
}

bool xml_read_model(Model *model, Bytes bytes, AttributeTyper *typer, Error *error) {
    Reader reader = {.model = model, .arena = &model->arena, .typer = typer, .error = error};
    const Element *root = xml_parse(model->path, bytes, "model", XML_MODEL_VERSION, &reader.scratch, error);
    bool ok = root && read_model(&reader, root);
    arena_free(&reader.scratch);
    return ok;
}
