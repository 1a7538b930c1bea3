/* Runs the digits model, in bf16, inside ONNX Runtime. All that concerns us is in use_provider.
 * cc ort_host.c -lonnxruntime -o ort_host && ./ort_host PREFIX/lib/libbf16rewrite_provider.so digits.onnx */
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const OrtApi *ort;

static void check(OrtStatus *status) {
    if (!status) return;
    fprintf(stderr, "%s\n", ort->GetErrorMessage(status));
    exit(1);
}

static void use_provider(OrtEnv *environment, OrtSessionOptions *options, const char *library) {
    static const char name[] = "Bf16RewriteExecutionProvider";
    const char *keys[] = {"explain"}, *values[] = {"1"};
    const OrtEpDevice *const *devices;
    size_t count;
    check(ort->RegisterExecutionProviderLibrary(environment, name, library));
    check(ort->GetEpDevices(environment, &devices, &count));
    for (size_t i = 0; i < count; i++)
        if (!strcmp(ort->EpDevice_EpName(devices[i]), name))
            check(ort->SessionOptionsAppendExecutionProvider_V2(options, environment, devices + i, 1, keys, values, 1));
}

static int classify_a_one(OrtSession *session) {
    float image[8][8] = {{0}}, *probabilities;
    for (int row = 0; row < 8; row++) image[row][3] = image[row][4] = 1;
    OrtMemoryInfo *memory;
    OrtValue *input, *output = NULL;
    check(ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &memory));
    check(ort->CreateTensorWithDataAsOrtValue(memory, image, sizeof image, (const int64_t[]){1, 1, 8, 8}, 4,
                                              ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &input));
    check(ort->Run(session, NULL, (const char *[]){"image"}, (const OrtValue *[]){input}, 1,
                   (const char *[]){"probabilities"}, 1, &output));
    check(ort->GetTensorMutableData(output, (void **)&probabilities));

    int best = 0;
    for (int digit = 0; digit < 10; digit++) best = probabilities[digit] > probabilities[best] ? digit : best;
    ort->ReleaseValue(output);
    ort->ReleaseValue(input);
    ort->ReleaseMemoryInfo(memory);
    return best;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s PROVIDER MODEL\n", argv[0]);
        return 2;
    }
    OrtEnv *environment;
    OrtSessionOptions *options;
    OrtSession *session;
    ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
    check(ort->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "host", &environment));
    check(ort->CreateSessionOptions(&options));
    use_provider(environment, options, argv[1]);
    check(ort->CreateSession(environment, argv[2], options, &session));
    printf("the digit is %d\n", classify_a_one(session));

    ort->ReleaseSession(session);
    ort->ReleaseSessionOptions(options);
    ort->ReleaseEnv(environment);
}
