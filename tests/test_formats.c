/* Readers and writers: nothing is lost, files as people save them read alike, and bad ones get one message. */
#include "base/file.h"
#include "fuzz/targets.h"
#include "support.h"

#include <fcntl.h>
#include <glob.h>
#include <locale.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static const struct {
    const char *model, *message;
} bad_models[] = {
    {"x:2; y=Relu(xx)", "bad.xml:3: Relu \"y\": tensor \"xx\" is not defined; did you mean \"x\"?"},
    {"a=Relu(b); b=Relu(a)", "cycle through tensor"},
    {"x:2; x=Relu(x)", "\"x\" is defined twice"},
    {"x:1,64,4,4; w:8,32,1,1=0; y=Conv(x w)", "bad.xml:4: Conv \"y\": weight has 32 input channels, input has 64"},
    {"x:2; y=Softmax(x) axsi='1'", "no attribute \"axsi\"; did you mean \"axis\"?"},
    {"w:16777217=1; >w", "the limit of 16777216 elements"},
    {"x:2; y=Add(x)", "input 2 is missing"},
    {"x:2; i:i64:2; y=Add(x i)", "must have one type"},
    {"x:2; y=Relu(x); <guard/>", "holds no <op>"},
    {"w:4294967296,4294967296=1; >w", "overflows"},
    {"w:3=1 2; >w", "needs 3 numbers, and there are 2"},
    {"w:u8:1=256; >w", "does not fit"},
    {"x:1,1,1,1,1,1,1,1,1,1,1,1,1; >x", "rank is above the limit of 12"},
    {"x:f33:1; >x", "no element type"},
    {"<op", "bad.xml:3: "},
    {"x:1; y=F(x) domain='d'; <function name='F' domain='d'><input name='a'/>; b=F(a) domain='d'; <output "
     "name='b'/></function>; >y",
     "calls itself"},
};

START_TEST(bad_model) {
    Model *model;
    ck_assert(!model_load(write_text("bad.xml", xml_of(22, bad_models[_i].model)), &model, &error));
    CONTAINS(error.message, bad_models[_i].message);
}

static const struct {
    const char *command, *message;
} bad_files[] = {
    {"echo version https://git-lfs.github.com/spec/v1 > $T/m", "git lfs pull"},
    {"printf 'PK\\003\\004...' > $T/m", "PyTorch checkpoint"},
    {"echo '<net name=\"a\" version=\"11\"/>' > $T/m", "OpenVINO"},
    {"echo '<model version=\"2\"/>' > $T/m", "upgrade bf16rewrite"},
    {"echo '<!DOCTYPE a [<!ENTITY e SYSTEM \"digits.bin\">]><model version=\"1\">&e;</model>' > $T/m",
     "DOCTYPE is not allowed"},
    {": > $T/m", "empty"},
    {"$B convert models/digits.xml -o $T/a.onnx; head -c 5000 $T/a.onnx > $T/m", "may be truncated"},
    {"cp models/digits.xml $T/m; head -c 900 models/digits.bin > $T/digits.bin", "may be truncated"},
    {"cp models/digits.xml $T/m; tr a b < models/digits.bin > $T/digits.bin", "wrong checksum"},
    {"sed 's|digits.bin|../digits.bin|' models/digits.xml > $T/m", "outside the model's folder"},
    {"cp models/digits.xml $T/m; ln -s $PWD/models/digits.bin $T", "link that leads outside"},
    {"cp models/digits.xml $T/m; cp models/digits.bin ${T%/}x; ln -s ${T%/}x $T/digits.bin", "link that leads outside"},
};

START_TEST(bad_file) {
    succeed(bad_files[_i].command);
    Outcome outcome = shell("$B $T/m -o $T/out.onnx");
    ck_assert_int_eq(outcome.status, 3);
    CONTAINS(outcome.err, bad_files[_i].message);
    CONTAINS(outcome.err, scratch("m"));
    ck_assert_ptr_eq(strchr(outcome.err, '\n'), strrchr(outcome.err, '\n'));
    succeed("! ls $T/out*");
}

static const char *const as_people_save[] = {
    "sed 's/$/\\r/'",
    "(printf '\\357\\273\\277'; cat)",
    "iconv -t UTF-16",
    "sed 's/\"f32\"/\" F32 \"/; s/4,4/4 , 4/; s/in=\"a w\"/in=\"a, w\"/'",
    "sed 's/<guard/<!-- größe -->&/'",
};

START_TEST(saved_differently) {
    ck_assert_str_eq(succeed(TEXT("%s < models/guards.xml > $T/m.xml; $B $T/m.xml --dump", as_people_save[_i])),
                     succeed("$B models/guards.xml --dump"));
}

/* A program that links the library may choose such a locale. */
START_TEST(numbers_ignore_a_decimal_comma) {
    succeed("localedef -i de_DE -f ISO-8859-1 $T/comma");
    setenv("LOCPATH", scratch(""), 1);
    ck_assert(setlocale(LC_NUMERIC, "comma") && !strcmp(TEXT("%.1f", 0.5), "0,5"));
    OK(model_save(load_text(xml_of(22, "w:1=0.25; >w")), scratch("m.xml"), false, &error));
    CONTAINS(read_text(scratch("m.xml")), ">0.25<");
}

START_TEST(long_metadata_survives_xml) {
    enum { LENGTH = 11 << 20 };
    Model *model = load_text(xml_of(22, "x:1; y=Relu(x)"));
    char *value = memset(arena_alloc(&arena, LENGTH + 1), 'a', LENGTH);
    PUSH(&arena, model->graph->first->metadata, (Property){"key", value});
    OK(model_save(model, scratch("m.xml"), false, &error) && model_load(scratch("m.xml"), &model, &error));
    ck_assert_uint_eq(strlen(model->graph->first->metadata.items[0].value), LENGTH);
}

START_TEST(a_hugging_face_cache_loads) {
    succeed("mkdir $T/blobs $T/snapshot; cp models/digits.xml $T/blobs/1; cp models/digits.bin $T/blobs/2; "
            "ln -s ../blobs/1 $T/snapshot/digits.xml; ln -s ../blobs/2 $T/snapshot/digits.bin; $B info "
            "$T/snapshot/digits.xml");
}

START_TEST(onnx_models_survive_xml) {
    glob_t models;
    ck_assert(!glob("/usr/share/libonnx-testdata/data/*/test_[bfilst]*/model.onnx", 0, NULL, &models));
    for (size_t i = (size_t)_i; i < models.gl_pathc; i += 16) {
        Model *model, *again;
        OK(model_load(models.gl_pathv[i], &model, &error) && model_save(model, scratch("a.onnx"), false, &error) &&
           model_save(model, scratch("a.xml"), false, &error));
        OK(model_load(scratch("a.xml"), &again, &error) && model_save(again, scratch("b.onnx"), false, &error));
        succeed("cmp $T/a.onnx $T/b.onnx");
    }
}

START_TEST(unknown_fields_and_old_inputs_survive) {
    write_text("m.xml",
               "<model version='1' opset='8' ir='3'><input name='x' type='f32' shape='1,8'/><const name='w' type='f32' "
               "shape='8,8'>1</const>"
               "<op type='MatMul' in='x w' out='y'><extra>a2060568656c6c6f</extra></op><output name='y'/></model>");
    succeed("$B convert $T/m.xml -o $T/m.onnx && $B $T/m.onnx -o $T/low.onnx && grep -q hello $T/low.onnx");
    CONTAINS(succeed("$B $T/m.onnx --dump"), "weight w fp32->bf16");
}

/* The limit would also cut short the counts of a build for coverage, so those go elsewhere. */
#define LIMIT_FILES(blocks) "ulimit -f " #blocks "; GCOV_PREFIX=$T "

START_TEST(side_files_are_written_and_never_clobbered) {
    Model *model;
    OK(model_load("models/digits.xml", &model, &error));
    model->external_weights = true;
    OK(model_save(model, scratch("m.onnx"), false, &error));
    succeed("$B $T/m.onnx -o $T/low.onnx && $B $T/m.onnx --fp32-ops Gemm -o $T/low.onnx && $B compare $T/m.onnx "
            "$T/low.onnx --max-error 0.03 && cksum $T/*.onnx* > $T/.sums");
    ck_assert_int_eq(shell("$B $T/m.onnx -o $T/./m.onnx").status, 2);
    CONTAINS(shell(LIMIT_FILES(8) "$B $T/m.onnx -o $T/low.onnx").err, "cannot write");
    ck_assert_str_eq(succeed("cksum $T/*.onnx* | cmp - $T/.sums && ls $T"),
                     "low.onnx\nlow.onnx.data\nm.onnx\nm.onnx.data\n");
}

static int renames_to_live;

/* Stands in for the C library's, so that a save can be killed between its renames. */
int rename(const char *from, const char *to) { /* NOLINT(readability-inconsistent-declaration-parameter-name) */
    if (renames_to_live && !--renames_to_live) raise(SIGKILL);
    return renameat(AT_FDCWD, from, AT_FDCWD, to);
}

/* Saves in a process that dies on reaching that byte of any file, or that rename. */
static void die_saving(const Model *model, const char *path, rlim_t bytes, int renames) {
    int status;
    if (!fork()) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, bytes});
        renames_to_live = renames;
        _exit(!model_save(model, path, false, &error));
    }
    ck_assert(wait(&status) > 0 && WIFSIGNALED(status));
}

START_TEST(a_kill_leaves_a_whole_model) {
    const char *path = scratch(_i ? "m.xml" : "m.onnx");
    Model *old, *found;
    OK(model_load("models/digits.xml", &old, &error));
    old->external_weights = true;
    const Model *new = rewritten(old, "", NULL);
    /* At a byte of the weights, and before each of the three renames. */
    for (int renames = 0; renames <= 3; renames++) {
        succeed("rm -f $T/m.*");
        OK(model_save(old, path, false, &error));
        die_saving(new, path, renames ? RLIM_INFINITY : 20000, renames);
        if (!renames) ck_assert_str_eq(succeed("ls $T | wc -l"), "2\n");
        OK(model_load(path, &found, &error));
        ck_assert_double_eq(
            distance(run_seeded(renames < 2 ? old : new, (RunOptions){0}), run_seeded(found, (RunOptions){0})), 0);
    }
}

START_TEST(a_failed_write_leaves_nothing) {
    Outcome outcome = shell("$B models/digits.xml -o $T/absent/m.xml");
    ck_assert_int_eq(outcome.status, 3);
    CONTAINS(outcome.err, "absent/m.bin: No such file");
    CONTAINS(shell(LIMIT_FILES(1) "$B run models/digits.xml --inputs models/digits-test.npz -o $T/o.npz").err,
             "cannot write");
    ck_assert_str_eq(succeed("ls $T"), "");
}

/* Each kept input, whole and cut short at every length, must be read or refused without a fault. */
START_TEST(kept_fuzzer_inputs) {
    glob_t inputs;
    ck_assert(!glob("tests/fuzz/kept/*", 0, NULL, &inputs));
    for (size_t i = 0; i < inputs.gl_pathc; i++) {
        Bytes bytes;
        const char *name = path_base(inputs.gl_pathv[i]), *target = arena_strndup(&arena, name, strcspn(name, "-"));
        OK(file_map(inputs.gl_pathv[i], &bytes, &error));
        for (size_t size = bytes.size; size; size--) fuzz(target, (Bytes){bytes.data, size});
        ck_assert(!fuzz(target, (Bytes){bytes.data, 3}));
    }
}

START_TEST(a_million_nodes_fit_the_stack) {
    enum { NODES = 1000000 };
    FILE *file = fopen(scratch("m.xml"), "w");
    fputs("<model version='1' opset='22'><input name='0' type='f32' shape='8,8'/>\n", file);
    /* Backwards, so that sorting goes down the whole chain. The products at its ends put all of it in bf16. */
    for (int i = NODES; i > 0; i--) {
        bool is_end = i == 1 || i == NODES;
        fprintf(file, "<op type='%s' in='%d%s' out='%d'/>\n", is_end ? "MatMul" : "Neg", i - 1, is_end ? " 0" : "", i);
    }
    fprintf(file, "<output name='%d'/></model>", NODES);
    fclose(file);
    CONTAINS(succeed("$B $T/m.xml -o $T/m.onnx"), "1000000 nodes in bf16");
}

void add_format_tests(TCase *tests) {
    tcase_add_loop_test(tests, bad_model, 0, COUNT_OF(bad_models));
    tcase_add_loop_test(tests, bad_file, 0, COUNT_OF(bad_files));
    tcase_add_loop_test(tests, saved_differently, 0, COUNT_OF(as_people_save));
    tcase_add_loop_test(tests, onnx_models_survive_xml, 0, 16);
    tcase_add_test(tests, numbers_ignore_a_decimal_comma);
    tcase_add_test(tests, long_metadata_survives_xml);
    tcase_add_test(tests, a_hugging_face_cache_loads);
    tcase_add_test(tests, unknown_fields_and_old_inputs_survive);
    tcase_add_test(tests, side_files_are_written_and_never_clobbered);
    tcase_add_loop_test(tests, a_kill_leaves_a_whole_model, 0, 2);
    tcase_add_test(tests, a_failed_write_leaves_nothing);
    tcase_add_test(tests, kept_fuzzer_inputs);
#ifndef SANITIZED
    tcase_add_test(tests, a_million_nodes_fit_the_stack);
#else
    (void)a_million_nodes_fit_the_stack; /* a sanitizer needs too much memory for it */
#endif
}
