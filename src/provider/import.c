/* ONNX Runtime's graph, written as ONNX in memory and loaded. The weights stay where they are, and are lent. */
#include "onnx.pb-c.h"
#include "provider/provider.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ONNX's numbers for the kinds of attribute. */
enum { FLOAT = 1, INT, STRING, TENSOR, GRAPH, FLOATS, INTS, STRINGS, OTHER = 13 };

typedef struct {
    Pool pool;
    const Settings *settings;
    bool has_file;
    const char *replaced;
} Writer;

#define ARRAY(writer, type, count) POOL_ARRAY(&(writer)->pool, type, count)

static void *new_message(Writer *writer, const ProtobufCMessageDescriptor *descriptor) {
    void *message = pool_allocate(&writer->pool, 1, descriptor->sizeof_message);
    protobuf_c_message_init(descriptor, message);
    return message;
}

static ProtobufCBinaryData pack(Writer *writer, const ProtobufCMessage *message) {
    uint8_t *bytes = ARRAY(writer, uint8_t, protobuf_c_message_get_packed_size(message));
    return (ProtobufCBinaryData){protobuf_c_message_pack(message, bytes), bytes};
}

static OrtStatus *read_dims(Writer *writer, const OrtTensorTypeAndShapeInfo *info, int64_t **dims, size_t *rank) {
    TRY(ort->GetDimensionsCount(info, rank));
    *dims = ARRAY(writer, int64_t, *rank);
    return ort->GetDimensions(info, *dims, *rank);
}

static OrtStatus *write_tensor_type(Writer *writer, const OrtTensorTypeAndShapeInfo *info, Pb__TensorType *type) {
    ONNXTensorElementDataType element;
    TRY(ort->GetTensorElementType(info, &element));
    type->has_element = true;
    type->element = (int32_t)element;
    if (!ort->TensorTypeAndShape_HasShape(info)) return NULL;

    int64_t *dims;
    Pb__Shape *shape = type->shape = new_message(writer, &pb__shape__descriptor);
    TRY(read_dims(writer, info, &dims, &shape->n_dims));
    const char **symbols = ARRAY(writer, const char *, shape->n_dims);
    TRY(ort->GetSymbolicDimensions(info, symbols, shape->n_dims));
    shape->dims = ARRAY(writer, Pb__Dimension *, shape->n_dims);
    for (size_t axis = 0; axis < shape->n_dims; axis++) {
        Pb__Dimension *dim = shape->dims[axis] = new_message(writer, &pb__dimension__descriptor);
        dim->has_value = dims[axis] >= 0;
        dim->value = dims[axis];
        if (!dim->has_value && symbols[axis] && *symbols[axis])
            dim->symbol = pool_printf(&writer->pool, "%s", symbols[axis]);
    }
    return NULL;
}

/* Any type but a tensor's or a sequence's stays empty. */
static OrtStatus *write_type(Writer *writer, const OrtTypeInfo *info, Pb__Type *type) {
    ONNXType kind;
    TRY(ort->GetOnnxTypeFromTypeInfo(info, &kind));
    if (kind == ONNX_TYPE_TENSOR) {
        const OrtTensorTypeAndShapeInfo *tensor;
        TRY(ort->CastTypeInfoToTensorInfo(info, &tensor));
        type->tensor = new_message(writer, &pb__tensor_type__descriptor);
        return write_tensor_type(writer, tensor, type->tensor);
    }
    if (kind != ONNX_TYPE_SEQUENCE) return NULL;

    const OrtSequenceTypeInfo *sequence;
    OrtTypeInfo *element;
    TRY(ort->CastTypeInfoToSequenceTypeInfo(info, &sequence));
    TRY(ort->GetSequenceElementType(sequence, &element));
    Pb__SequenceType *written = new_message(writer, &pb__sequence_type__descriptor);
    written->element = new_message(writer, &pb__type__descriptor);
    OrtStatus *status = write_type(writer, element, written->element);
    ort->ReleaseTypeInfo(element);
    type->has_sequence = true;
    type->sequence = pack(writer, &written->base);
    return status;
}

static OrtStatus *write_value_info(Writer *writer, const OrtValueInfo *value, Pb__ValueInfo **written) {
    const OrtTypeInfo *info;
    *written = new_message(writer, &pb__value_info__descriptor);
    TRY(ort->GetValueInfoName(value, (const char **)&(*written)->name));
    TRY(ort->GetValueInfoTypeInfo(value, &info));
    if (!info) return NULL;

    Pb__Type *type = new_message(writer, &pb__type__descriptor);
    TRY(write_type(writer, info, type));
    (*written)->has_type = true;
    (*written)->type = pack(writer, &type->base);
    return NULL;
}

static void add_external_entry(Writer *writer, const char *key, char *value, Pb__Tensor *tensor) {
    enum { EXTERNAL = 1, MOST_ENTRIES = 2 };
    tensor->has_data_location = true;
    tensor->data_location = EXTERNAL;
    if (!tensor->external_data) tensor->external_data = ARRAY(writer, Pb__Entry *, MOST_ENTRIES);
    Pb__Entry *entry = tensor->external_data[tensor->n_external_data++] = new_message(writer, &pb__entry__descriptor);
    entry->key = (char *)key;
    entry->value = value;
}

/* The location of lent data is a slash, with which no side file's may start, then its address and its size. */
static void lend(Writer *writer, const void *data, size_t size, Pb__Tensor *tensor) {
    add_external_entry(writer, "location", pool_printf(&writer->pool, "/%p %zu", data, size), tensor);
}

static const void *find_lent(void *argument, const char *location, size_t *size) {
    (void)argument;
    void *data = NULL;
    int length = 0;
    if (sscanf(location, "/%p %n", &data, &length) == 1) *size = strtoull(location + length, NULL, 10);
    return data;
}

/* Strings go without their contents, since no node that reads them is claimed. Unless the value `lasts`, its data
 * is copied. */
static OrtStatus *write_tensor(Writer *writer, const OrtValue *value, bool lasts, Pb__Tensor **written) {
    Pb__Tensor *tensor = *written = new_message(writer, &pb__tensor__descriptor);
    OrtTensorTypeAndShapeInfo *info;
    ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
    TRY(ort->GetTensorTypeAndShape(value, &info));
    OrtStatus *status = read_dims(writer, info, &tensor->dims, &tensor->n_dims);
    if (!status) status = ort->GetTensorElementType(info, &type);
    ort->ReleaseTensorTypeAndShapeInfo(info);
    tensor->has_data_type = true;
    tensor->data_type = (int32_t)type;
    if (status || type == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) return status;

    const void *data;
    size_t size;
    TRY(ort->GetTensorSizeInBytes(value, &size));
    TRY(ort->GetTensorData(value, &data));
    if (size && lasts) {
        lend(writer, data, size, tensor);
    } else if (size) {
        tensor->has_raw_data = true;
        tensor->raw_data = (ProtobufCBinaryData){size, memcpy(ARRAY(writer, uint8_t, size), data, size)};
    }
    return NULL;
}

static OrtStatus *write_graph(Writer *writer, const OrtGraph *graph, bool is_nested, Pb__Graph **written);

/* The first call only asks for the size, and fails for want of room. */
static OrtStatus *read_attribute(Writer *writer, const OrtOpAttr *attribute, OrtOpAttrType type,
                                 ProtobufCBinaryData *bytes) {
    bytes->len = 0;
    ort->ReleaseStatus(ort->ReadOpAttr(attribute, type, &(char){0}, 0, &bytes->len));
    bytes->data = ARRAY(writer, uint8_t, bytes->len + sizeof(int64_t));
    return bytes->len ? ort->ReadOpAttr(attribute, type, bytes->data, bytes->len, &bytes->len) : NULL;
}

/* Each ends with a NUL. */
static void split_strings(Writer *writer, ProtobufCBinaryData all, Pb__Attribute *attribute) {
    attribute->strings = ARRAY(writer, ProtobufCBinaryData, all.len);
    size_t at = 0;
    while (at < all.len) {
        size_t length = strlen((const char *)all.data + at);
        attribute->strings[attribute->n_strings++] = (ProtobufCBinaryData){length, all.data + at};
        at += length + 1;
    }
}

static void store_attribute(Writer *writer, ProtobufCBinaryData bytes, Pb__Attribute *attribute) {
    switch (attribute->kind) {
    case INT:
        attribute->has_i = true;
        memcpy(&attribute->i, bytes.data, sizeof attribute->i);
        break;
    case FLOAT:
        attribute->has_f = true;
        memcpy(&attribute->f, bytes.data, sizeof attribute->f);
        break;
    case STRING:
        attribute->has_s = true;
        attribute->s = bytes;
        break;
    case INTS:
        attribute->n_ints = bytes.len / sizeof(int64_t);
        attribute->ints = (int64_t *)bytes.data;
        break;
    case FLOATS:
        attribute->n_floats = bytes.len / sizeof(float);
        attribute->floats = (float *)bytes.data;
        break;
    default: split_strings(writer, bytes, attribute);
    }
}

static OrtStatus *write_body(Writer *writer, const OrtNode *node, Pb__Attribute *attribute) {
    size_t count;
    TRY(ort->Node_GetNumSubgraphs(node, &count));
    const OrtGraph **bodies = ARRAY(writer, const OrtGraph *, count);
    const char **names = ARRAY(writer, const char *, count);
    TRY(ort->Node_GetSubgraphs(node, bodies, count, names));
    for (size_t i = 0; i < count; i++)
        if (!strcmp(names[i], attribute->name)) return write_graph(writer, bodies[i], true, &attribute->g);
    return status_printf("the subgraph \"%s\" is missing", attribute->name);
}

static OrtStatus *write_attribute(Writer *writer, const OrtNode *node, const OrtOpAttr *given,
                                  Pb__Attribute *attribute) {
    static const int kinds[] = {
        [ORT_OP_ATTR_UNDEFINED] = OTHER, [ORT_OP_ATTR_INT] = INT,       [ORT_OP_ATTR_INTS] = INTS,
        [ORT_OP_ATTR_FLOAT] = FLOAT,     [ORT_OP_ATTR_FLOATS] = FLOATS, [ORT_OP_ATTR_STRING] = STRING,
        [ORT_OP_ATTR_STRINGS] = STRINGS, [ORT_OP_ATTR_GRAPH] = GRAPH,   [ORT_OP_ATTR_TENSOR] = TENSOR,
    };
    OrtOpAttrType type = ORT_OP_ATTR_UNDEFINED;
    TRY(ort->OpAttr_GetName(given, (const char **)&attribute->name));
    /* It fails on the kinds that it has no name for. */
    ort->ReleaseStatus(ort->OpAttr_GetType(given, &type));
    attribute->has_kind = true;
    attribute->kind = type <= ORT_OP_ATTR_TENSOR ? kinds[type] : OTHER;
    if (attribute->kind == OTHER) return NULL;
    if (attribute->kind == GRAPH) return write_body(writer, node, attribute);

    if (attribute->kind == TENSOR) {
        OrtValue *value;
        TRY(ort->OpAttr_GetTensorAttributeAsOrtValue(given, &value));
        OrtStatus *status = write_tensor(writer, value, false, &attribute->t);
        ort->ReleaseValue(value);
        return status;
    }
    ProtobufCBinaryData bytes;
    TRY(read_attribute(writer, given, type, &bytes));
    store_attribute(writer, bytes, attribute);
    return NULL;
}

static OrtStatus *write_attributes(Writer *writer, const OrtNode *node, Pb__Node *written) {
    TRY(ort->Node_GetNumAttributes(node, &written->n_attributes));
    const OrtOpAttr **attributes = ARRAY(writer, const OrtOpAttr *, written->n_attributes);
    TRY(ort->Node_GetAttributes(node, attributes, written->n_attributes));
    written->attributes = ARRAY(writer, Pb__Attribute *, written->n_attributes);
    for (size_t i = 0; i < written->n_attributes; i++) {
        written->attributes[i] = new_message(writer, &pb__attribute__descriptor);
        TRY(write_attribute(writer, node, attributes[i], written->attributes[i]));
    }
    return NULL;
}

static OrtStatus *write_names(Writer *writer, const OrtNode *node, NodeSide side, char ***names, size_t *count) {
    ValueList values;
    TRY(list_node_values(node, side, &writer->pool, &values));
    *count = values.count;
    return list_names(values, &writer->pool, (const char ***)names);
}

static OrtStatus *write_node(Writer *writer, const OrtNode *node, Pb__Node **written) {
    Pb__Node *made = *written = new_message(writer, &pb__node__descriptor);
    TRY(ort->Node_GetName(node, (const char **)&made->name));
    TRY(ort->Node_GetOperatorType(node, (const char **)&made->op_type));
    TRY(ort->Node_GetDomain(node, (const char **)&made->domain));
    TRY(write_names(writer, node, NODE_INPUTS, &made->inputs, &made->n_inputs));
    TRY(write_names(writer, node, NODE_OUTPUTS, &made->outputs, &made->n_outputs));
    return write_attributes(writer, node, made);
}

/* ONNX Runtime's types go along, so that they are known after an op that we do not know. */
static OrtStatus *declare_results(Writer *writer, const OrtNode **nodes, Pb__Graph *graph) {
    size_t room = 0;
    for (size_t i = 0; i < graph->n_nodes; i++) room += graph->nodes[i]->n_outputs;
    graph->value_info = ARRAY(writer, Pb__ValueInfo *, room);
    for (size_t i = 0; i < graph->n_nodes; i++) {
        ValueList results;
        TRY(list_node_values(nodes[i], NODE_OUTPUTS, &writer->pool, &results));
        for (size_t j = 0; j < results.count; j++)
            if (results.items[j])
                TRY(write_value_info(writer, results.items[j], &graph->value_info[graph->n_value_info++]));
    }
    return NULL;
}

static OrtStatus *write_nodes(Writer *writer, const OrtGraph *graph, Pb__Graph *written) {
    const OrtNode **nodes;
    TRY(list_nodes(graph, &writer->pool, &nodes, &written->n_nodes));
    written->nodes = ARRAY(writer, Pb__Node *, written->n_nodes);
    for (size_t i = 0; i < written->n_nodes; i++) TRY(write_node(writer, nodes[i], &written->nodes[i]));
    return declare_results(writer, nodes, written);
}

/* ONNX Runtime's mapping of a side file keeps every page that is read, while the library lets go of its own. */
static OrtStatus *refer_to_side_file(Writer *writer, const OrtValueInfo *value, Pb__Tensor *tensor) {
    OrtExternalInitializerInfo *place;
    TRY(ort->ValueInfo_GetExternalInitializerInfo(value, &place));
    if (!place) return NULL;
    const char *file = ort->ExternalInitializerInfo_GetFilePath(place);
    long long offset = ort->ExternalInitializerInfo_GetFileOffset(place);
    if (*file != '/') {
        tensor->n_external_data = 0;
        add_external_entry(writer, "location", pool_printf(&writer->pool, "%s", file), tensor);
        add_external_entry(writer, "offset", pool_printf(&writer->pool, "%lld", offset), tensor);
    }
    ort->ReleaseExternalInitializerInfo(place);
    return NULL;
}

static OrtStatus *write_initializer(Writer *writer, const OrtValueInfo *value, Pb__Graph *written) {
    const OrtValue *contents;
    Pb__Tensor **tensor = &written->initializers[written->n_initializers++];
    TRY(ort->ValueInfo_GetInitializerValue(value, &contents));
    TRY(write_tensor(writer, contents, true, tensor));
    if (writer->has_file && (*tensor)->n_external_data) TRY(refer_to_side_file(writer, value, *tensor));
    return ort->GetValueInfoName(value, (const char **)&(*tensor)->name);
}

/* A weight for which the user has given another is not constant. */
static OrtStatus *is_weight(Writer *writer, const OrtValueInfo *value, bool *is_constant, bool *is_replaced) {
    const char *name;
    *is_replaced = false;
    TRY(ort->GetValueInfoName(value, &name));
    TRY(ort->ValueInfo_IsConstantInitializer(value, is_constant));
    if (*is_constant) TRY(settings_replace(writer->settings, name, is_replaced));
    if (*is_replaced) writer->replaced = name;
    return NULL;
}

/* Of the graph that becomes the model: all that it reads and does not make. ONNX Runtime passes the default of an
 * initializer that may be overridden, so that is an input too. */
static OrtStatus *write_sources(Writer *writer, const OrtGraph *graph, Pb__Graph *written) {
    ValueList sources;
    TRY(list_sources(graph, &writer->pool, &sources));
    written->inputs = ARRAY(writer, Pb__ValueInfo *, sources.count);
    written->initializers = ARRAY(writer, Pb__Tensor *, sources.count);

    for (size_t i = 0; i < sources.count; i++) {
        bool is_constant, is_replaced;
        TRY(is_weight(writer, sources.items[i], &is_constant, &is_replaced));
        if (is_constant && !is_replaced)
            TRY(write_initializer(writer, sources.items[i], written));
        else
            TRY(write_value_info(writer, sources.items[i], &written->inputs[written->n_inputs++]));
    }
    return NULL;
}

static OrtStatus *write_body_weights(Writer *writer, const OrtGraph *graph, Pb__Graph *written) {
    size_t count;
    TRY(ort->Graph_GetNumInitializers(graph, &count));
    const OrtValueInfo **values = ARRAY(writer, const OrtValueInfo *, count);
    TRY(ort->Graph_GetInitializers(graph, values, count));
    written->initializers = ARRAY(writer, Pb__Tensor *, count);

    for (size_t i = 0; i < count; i++) {
        bool is_constant, is_replaced;
        TRY(is_weight(writer, values[i], &is_constant, &is_replaced));
        if (is_constant) TRY(write_initializer(writer, values[i], written));
    }
    return NULL;
}

static OrtStatus *write_body_inputs(Writer *writer, const OrtGraph *graph, Pb__Graph *written) {
    size_t count;
    TRY(ort->Graph_GetNumInputs(graph, &count));
    const OrtValueInfo **values = ARRAY(writer, const OrtValueInfo *, count);
    TRY(ort->Graph_GetInputs(graph, values, count));
    written->inputs = ARRAY(writer, Pb__ValueInfo *, count);

    for (size_t i = 0; i < count; i++) {
        bool is_constant;
        TRY(ort->ValueInfo_IsConstantInitializer(values[i], &is_constant));
        if (!is_constant) TRY(write_value_info(writer, values[i], &written->inputs[written->n_inputs++]));
    }
    return NULL;
}

static OrtStatus *write_outputs(Writer *writer, const OrtGraph *graph, Pb__Graph *written) {
    ValueList outputs;
    TRY(list_outputs(graph, &writer->pool, &outputs));
    written->n_outputs = outputs.count;
    written->outputs = ARRAY(writer, Pb__ValueInfo *, outputs.count);
    for (size_t i = 0; i < outputs.count; i++) TRY(write_value_info(writer, outputs.items[i], &written->outputs[i]));
    return NULL;
}

static OrtStatus *write_body_sources(Writer *writer, const OrtGraph *graph, Pb__Graph *written) {
    TRY(write_body_inputs(writer, graph, written));
    return write_body_weights(writer, graph, written);
}

static OrtStatus *write_graph(Writer *writer, const OrtGraph *graph, bool is_nested, Pb__Graph **written) {
    *written = new_message(writer, &pb__graph__descriptor);
    TRY(ort->Graph_GetName(graph, (const char **)&(*written)->name));
    TRY((is_nested ? write_body_sources : write_sources)(writer, graph, *written));
    TRY(write_outputs(writer, graph, *written));
    return write_nodes(writer, graph, *written);
}

static OrtStatus *write_model(Writer *writer, const OrtGraph *graph, ProtobufCBinaryData *bytes) {
    enum { INITIALIZERS_NEED_NO_INPUTS = 4 }; /* from this IR version on */
    Pb__Model *model = new_message(writer, &pb__model__descriptor);
    TRY(ort->Graph_GetOnnxIRVersion(graph, &model->ir_version));
    model->has_ir_version = true;
    if (model->ir_version < INITIALIZERS_NEED_NO_INPUTS) model->ir_version = INITIALIZERS_NEED_NO_INPUTS;

    TRY(ort->Graph_GetNumOperatorSets(graph, &model->n_opsets));
    const char **domains = ARRAY(writer, const char *, model->n_opsets);
    int64_t *versions = ARRAY(writer, int64_t, model->n_opsets);
    TRY(ort->Graph_GetOperatorSets(graph, domains, versions, model->n_opsets));
    model->opsets = ARRAY(writer, Pb__Opset *, model->n_opsets);
    for (size_t i = 0; i < model->n_opsets; i++) {
        Pb__Opset *opset = model->opsets[i] = new_message(writer, &pb__opset__descriptor);
        opset->domain = (char *)domains[i];
        opset->has_version = true;
        opset->version = versions[i];
    }

    TRY(write_graph(writer, graph, false, &model->graph));
    *bytes = pack(writer, &model->base);
    return NULL;
}

OrtStatus *import_graph(const OrtGraph *graph, const char *file, const Settings *settings, Import *import) {
    Writer writer = {.settings = settings, .has_file = file};
    const char *name = file ? file : "the model";
    ProtobufCBinaryData bytes;
    OrtStatus *status = write_model(&writer, graph, &bytes);
    if (!status) status = status_from(bf16r_model_borrow(name, bytes.data, bytes.len, find_lent, NULL, &import->model));
    import->replaced = writer.replaced;
    pool_free(&writer.pool);
    return status;
}
