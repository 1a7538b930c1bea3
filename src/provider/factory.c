/* What ONNX Runtime calls when the library is registered, and when a session asks for it. */
#include "provider/provider.h"

#include <stdlib.h>

typedef struct {
    OrtEpFactory base;
    Runtime runtime;
} Factory;

static const char *get_name(const OrtEpFactory *factory) {
    (void)factory;
    return PROVIDER_NAME;
}

static const char *get_vendor(const OrtEpFactory *factory) {
    (void)factory;
    return "bf16rewrite";
}

static uint32_t get_vendor_id(const OrtEpFactory *factory) {
    (void)factory;
    return 0;
}

static const char *get_version(const OrtEpFactory *factory) {
    (void)factory;
    return bf16r_version();
}

static OrtStatus *get_devices(OrtEpFactory *factory, const OrtHardwareDevice *const *hardware, size_t count,
                              OrtEpDevice **devices, size_t room, size_t *offered) {
    ort = ((Factory *)factory)->runtime.api;
    *offered = 0;
    for (size_t i = 0; i < count && room; i++) {
        if (ort->HardwareDevice_Type(hardware[i]) != OrtHardwareDeviceType_CPU) continue;
        *offered = 1;
        return ort->GetEpApi()->CreateEpDevice(factory, hardware[i], NULL, NULL, devices);
    }
    return NULL;
}

static OrtStatus *create_provider(OrtEpFactory *factory, const OrtHardwareDevice *const *hardware,
                                  const OrtKeyValuePairs *const *metadata, size_t count,
                                  const OrtSessionOptions *options, const OrtLogger *logger, OrtEp **provider) {
    (void)hardware, (void)metadata, (void)count;
    *provider = provider_create(((Factory *)factory)->runtime, options, logger);
    return NULL;
}

static void release_provider(OrtEpFactory *factory, OrtEp *provider) {
    (void)factory;
    provider_free(provider);
}

/* Tensors stay in ordinary memory. ONNX Runtime calls this without asking whether it is there. */
static OrtStatus *create_data_transfer(OrtEpFactory *factory, OrtDataTransferImpl **transfer) {
    (void)factory;
    *transfer = NULL;
    return NULL;
}

#pragma GCC visibility push(default)
OrtStatus *CreateEpFactories(const char *name, const OrtApiBase *base, const OrtLogger *logger,
                             OrtEpFactory **factories, size_t room, size_t *count);
OrtStatus *ReleaseEpFactory(OrtEpFactory *factory);
#pragma GCC visibility pop

OrtStatus *CreateEpFactories(const char *name, const OrtApiBase *base, const OrtLogger *logger,
                             OrtEpFactory **factories, size_t room, size_t *count) {
    (void)name, (void)logger;
    static const OrtEpFactory callbacks = {
        .ort_version_supported = ORT_API_VERSION,
        .GetName = get_name,
        .GetVendor = get_vendor,
        .GetVendorId = get_vendor_id,
        .GetVersion = get_version,
        .GetSupportedDevices = get_devices,
        .CreateEp = create_provider,
        .ReleaseEp = release_provider,
        .CreateDataTransfer = create_data_transfer,
    };
    Runtime runtime = {.api = base->GetApi(ORT_API_VERSION), .version = base->GetVersionString()};
    if (!runtime.api) return base->GetApi(1)->CreateStatus(ORT_FAIL, "bf16rewrite needs ONNX Runtime 1.24 or newer");
    *count = room ? 1 : 0;
    if (!room) return NULL;

    Factory *factory = malloc(sizeof *factory);
    if (!factory) abort();
    *factory = (Factory){.base = callbacks, .runtime = runtime};
    factories[0] = &factory->base;
    return NULL;
}

OrtStatus *ReleaseEpFactory(OrtEpFactory *factory) {
    free(factory);
    return NULL;
}
