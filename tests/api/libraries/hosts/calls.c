/* Good calls, failing calls and wrong arguments, to be run under Valgrind. */
#include "checks.h"
#include "libprobe.h"

static const relight_model *model;
static relight_instance *probe;
static relight_value result;
static const float X[6] = {1, 2, 3, 4, 5, 6};
static const int64_t SHAPE[2] = {2, 3}, RING[1] = {64};

static bool has_failed(relight_status status, relight_status wanted, const char *words) {
    if (status == wanted && strstr(probe_error(probe), words)) return true;
    fprintf(stderr, "status %d: %s\n", (int)status, probe_error(probe));
    return false;
}
#define OK(call) CHECK(has_failed(call, RELIGHT_OK, ""))
#define REFUSED(call, words) CHECK(has_failed(call, RELIGHT_BAD_ARGUMENT, words))

static relight_status call(const char *method, relight_value argument) {
    return model->call(probe, method, &argument, 1, &result);
}

static relight_value floats(const float *data) { return relight_of_tensor(data, RELIGHT_FLOAT32, 2, SHAPE); }

static const float *result_floats(void) { return result.as.tensor.data; }

/* On the heap, Valgrind sees a read past its end or after it is freed. */
static void *on_heap(const void *data, size_t size) { return memcpy(malloc(size), data, size); }

static int64_t calls_of(relight_instance *instance) {
    relight_value value;
    CHECK(model->get_attribute(instance, "calls", &value) == RELIGHT_OK && value.kind == RELIGHT_INT);
    return value.as.integer;
}

static void state_clones_and_reset(void) {
    float out[6];
    relight_instance *twin;
    OK(probe_forward(probe, X, 1, out));
    OK(model->clone(probe, &twin));
    OK(call("forward", floats(X)));
    for (int n = 0; n < 6; n++) CHECK(out[n] == 2 * X[n] + 1 && result_floats()[n] == 4 * X[n] + 0.5f);
    OK(model->reset(probe));
    CHECK(result_floats()[5] == 24.5f && calls_of(probe) == 0 && calls_of(twin) == 1);
    probe_destroy(probe);
    probe = twin;
    relight_value arguments[] = {floats(X), relight_of_kind(RELIGHT_DEFAULT)};
    OK(model->call(probe, "forward", arguments, 2, NULL));
    OK(probe_forward(probe, X, 0, out));
    CHECK(out[5] == 36);
}

static void attributes_and_files(void) {
    char *text = on_heap("s\xC3\xA9" "cond", 8);
    relight_value gain = relight_of_int(3), label = relight_of_string(text);
    OK(model->set_attribute(probe, "gain", &gain));
    OK(model->set_attribute(probe, "label", &label));
    free(text);
    OK(call("forward", floats(X)));
    CHECK(result_floats()[1] == 6.5f);
    OK(model->get_attribute(probe, "label", &result));
    for (int n = 0; n < 1000; n++) OK(model->set_attribute(probe, "label", &result));
    CHECK(!strcmp(result.as.string.data, "s\xC3\xA9" "cond"));
    OK(model->get_attribute(probe, "total", &result));
    CHECK(!memcmp(result_floats(), X, sizeof X));
    REFUSED(model->set_attribute(probe, "gain", &result), "gain");
    REFUSED(model->set_attribute(probe, "calls", &gain), "settable");
    REFUSED(model->set_attribute(probe, "gain", NULL), "null");
    REFUSED(model->set_attribute(probe, NULL, &gain), "no attribute");
    REFUSED(model->get_attribute(probe, "gian", &result), "no attribute `gian`");
    REFUSED(model->get_attribute(probe, NULL, NULL), "no attribute");
    CHECK(model->file_count == 1 && !strcmp(model->files->name, "notes"));
    CHECK(model->files->size == 7 && !memcmp(model->files->data, "one\0two", 8));
}

static void strides(void) {
    static const int64_t STRIDES[][2] = {{1, 2}, {0, 1}, {-3, -1}, {0, 0}};
    for (int n = 0; n < 4; n++) {
        float *data = on_heap(X, sizeof X);
        const int64_t *steps = STRIDES[n], first = steps[0] < 0 ? 5 : 0;
        relight_value x = floats(data);
        x.as.tensor.strides = steps;
        x.as.tensor.byte_offset = sizeof(float) * first;
        OK(model->reset(probe));
        OK(call("forward", x));
        for (int at = 0; at < 6; at++)
            CHECK(result_floats()[at] == 2 * X[first + at / 3 * steps[0] + at % 3 * steps[1]] + 0.5f);
        free(data);
    }
    char *unaligned = malloc(sizeof X + 1);
    OK(model->reset(probe));
    OK(call("forward", floats(memcpy(unaligned + 1, X, sizeof X))));
    CHECK(result_floats()[5] == 12.5f);
    free(unaligned);

    float *spaced = calloc(127, sizeof(float));
    relight_value every_other = relight_of_tensor(spaced, RELIGHT_FLOAT32, 1, RING);
    every_other.as.tensor.strides = (const int64_t[]){2};
    OK(call("bump", every_other));
    OK(probe_bump(probe, spaced));
    for (int n = 0; n < 127; n++) CHECK(spaced[n] == (n % 2 == 0) + (n < 64));
    free(spaced);
}

static void free_sizes(void) {
    for (int count = 0; count < 20; count++) {
        double *x = malloc(3 * count * sizeof(double));
        relight_tensor sums, turned;
        int64_t length;
        for (int n = 0; n < 3 * count; n++) x[n] = n;
        OK(probe_rows(probe, count ? x : NULL, count, &sums, &turned, &length));
        free(x);
        CHECK(length == count && sums.shape[0] == count && turned.shape[0] == 3 && turned.shape[1] == count);
        for (int n = 0; n < count; n++)
            CHECK(((double *)sums.data)[n] == 9 * n + 3 && ((double *)turned.data)[count + n] == 3 * n + 1);
    }
}

static void copies(void) {
    float data[6], small[1];
    relight_value x = floats(X), rows = floats(data), columns = floats(data);
    relight_value other = relight_of_tensor(small, RELIGHT_FLOAT32, 0, NULL);
    columns.as.tensor.strides = (const int64_t[]){1, 2};
    OK(model->copy_tensor(probe, &x.as.tensor, &columns.as.tensor));
    CHECK(!memcmp(data, (const float[]){1, 4, 2, 5, 3, 6}, sizeof data));
    OK(model->copy_tensor(probe, &columns.as.tensor, &rows.as.tensor));
    CHECK(!memcmp(data, X, sizeof data));
    relight_value head = relight_of_tensor(data, RELIGHT_FLOAT32, 1, (const int64_t[]){5}), tail = head;
    tail.as.tensor.data = data + 1;
    OK(model->copy_tensor(probe, &head.as.tensor, &tail.as.tensor));
    CHECK(!memcmp(data, (const float[]){1, 1, 2, 3, 4, 5}, sizeof data));
    REFUSED(model->copy_tensor(probe, &x.as.tensor, &other.as.tensor), "float32[2, 3] to float32[]");
    REFUSED(model->copy_tensor(probe, NULL, &rows.as.tensor), "null");
    REFUSED(model->copy_tensor(probe, &x.as.tensor, NULL), "null");
}

static void kept_arguments(void) {
    float *data = on_heap(X, sizeof X), out[6];
    OK(probe_swap(probe, data, out));
    CHECK(out[5] == 0);
    memset(data, 0, sizeof X);
    free(data);
    for (int n = 0; n < 1000; n++) OK(probe_noise(probe, NULL));
    OK(probe_swap(probe, out, out));
    CHECK(!memcmp(out, X, sizeof X));
}

static void results_as_arguments(void) {
    OK(call("swap", floats(X)));
    for (int n = 0; n < 1000; n++) {
        OK(model->call(probe, "swap", &result, 1, &result));
        CHECK(result_floats()[5] == (n % 2 ? 0 : 6));
    }
    /* This result is the state that the call writes. */
    OK(model->get_attribute(probe, "ring", &result));
    for (int turn = 0; turn < 3; turn++) {
        OK(call("turn", result));
        for (int n = 0; n < 64; n++) CHECK(result_floats()[n] == (turn % 2 ? n : 63 - n));
    }
    /* This one is a weight, which all instances share. */
    OK(model->call(probe, "weights", NULL, 0, &result));
    OK(call("bump", result));
    OK(model->get_attribute(probe, "weight", &result));
    CHECK(result_floats()[63] == 63);
    OK(call("bump", result));
    OK(model->call(probe, "weights", NULL, 0, &result));
    CHECK(result_floats()[63] == 63);
}

static void containers(void) {
    int32_t *data = on_heap((const int32_t[]){1, 2, 3, 4, 5, 6}, 24);
    relight_value pair[] = {relight_of_int(1), relight_of_float(0.5)}, items[] = {relight_of_int(-4)};
    relight_value table[] = {relight_of_string("key"), relight_of_tensor(data, RELIGHT_INT32, 3, (const int64_t[]){2, 1, 3})};
    const relight_value good[] = {
        relight_of_bool(true), relight_of_string("text"), relight_of_kind(RELIGHT_NONE),
        relight_of_items(RELIGHT_TUPLE, pair, 2), relight_of_items(RELIGHT_LIST, items, 1),
        relight_of_items(RELIGHT_DICT, table, 1)};
    relight_value given[6];

    /* Each argument in the place of each other one. */
    for (int place = 0; place < 6; place++)
        for (int other = 0; other < 6; other++) {
            memcpy(given, good, sizeof good);
            given[place] = good[other];
            CHECK(model->call(probe, "echo", given, 6, &result) == (place == other ? RELIGHT_OK : RELIGHT_BAD_ARGUMENT));
        }
    for (int place = 1; place < 6; place += 1 + (place == 1))
        for (int fault = 0; fault < 3; fault++) {
            memcpy(given, good, sizeof good);
            if (fault == 0) given[place].as.items.data = NULL;
            else given[place].as.items.count = fault == 1 ? -1 : INT64_MAX;
            REFUSED(model->call(probe, "echo", given, 6, &result), "echo");
        }
    memcpy(given, good, sizeof good);
    given[3].as.items.count = 1;
    REFUSED(model->call(probe, "echo", given, 6, &result), "a `tuple` of 1");
    given[3] = good[3];
    given[4] = relight_of_items(RELIGHT_LIST, pair, 2);
    REFUSED(model->call(probe, "echo", given, 6, &result), "holds a `float`");
    given[4] = good[4];
    given[1] = relight_of_string(NULL);
    REFUSED(model->call(probe, "echo", given, 6, &result), "text");
    given[1].as.string.data = on_heap("\xFF\0\xF0", 3);
    given[1].as.string.size = 3;
    OK(model->call(probe, "echo", given, 6, &result));
    CHECK(!memcmp(result.as.items.data[1].as.string.data, "\xFF\0\xF0!", 5));
    free((void *)given[1].as.string.data);

    OK(model->call(probe, "echo", good, 6, &result));
    free(data);
    for (int n = 0; n < 8; n++) {
        const relight_value *parts = result.as.items.data;
        CHECK(result.kind == RELIGHT_TUPLE && result.as.items.count == 6);
        CHECK(parts[0].kind == RELIGHT_BOOL && parts[0].as.integer == n % 2);
        CHECK(parts[1].as.string.size == 5 + n && parts[2].kind == RELIGHT_NONE && parts[3].as.real == 1.5);
        CHECK(parts[4].as.items.count == 2 << n && parts[4].as.items.data[(2 << n) - 1].as.integer == -4);
        CHECK(((int32_t *)relight_find(parts + 5, "key")->as.tensor.data)[5] == 6 && !relight_find(parts + 5, "ke"));
        memcpy(given, parts, sizeof given);
        given[3] = good[3];
        OK(model->call(probe, "echo", given, 6, &result));
    }
}

static void remember(void *user, const char *line, int64_t size) { memcpy(user, line, size + 1); }

static void failures_and_prints(void) {
    char line[32] = "";
    int64_t picked = 0;
    OK(probe_pick(probe, 0, NULL));
    OK(model->set_printer(probe, remember, line));
    OK(probe_pick(probe, -2, &picked));
    CHECK(picked == 20 && !strcmp(line, "picking -2"));
    OK(model->set_printer(probe, NULL, NULL));
    for (int n = 0; n < 300; n++) {
        CHECK(has_failed(call("pick", relight_of_int(7)), RELIGHT_RAISED, "ValueError: not seven"));
        CHECK(has_failed(probe_pick(probe, 3, &picked), RELIGHT_RAISED, "IndexError"));
    }
    CHECK(picked == 20 && result.kind == RELIGHT_NONE);
    relight_tensor out;
    CHECK(has_failed(probe_spread(probe, &picked, -1, &out), RELIGHT_RAISED, "RuntimeError"));
    CHECK(probe_spread(probe, &picked, (int64_t)1 << 50, &out) != RELIGHT_OK);
    OK(probe_pick(probe, 0, &picked));
    CHECK(picked == 10);
}

static void wrong_arguments(void) {
    relight_value x = floats(X), many[] = {x, relight_of_float(1), x};
    REFUSED(call("backward", x), "no method `backward`");
    REFUSED(call("", x), "no method");
    REFUSED(call(NULL, x), "no method");
    char *long_name = memset(calloc(10000, 1), 'a', 9999);
    REFUSED(call(long_name, x), "aaa...");
    free(long_name);
    REFUSED(model->call(probe, "forward", NULL, 1, &result), "null");
    REFUSED(model->call(probe, "forward", many, 3, &result), "takes 2");
    REFUSED(model->call(probe, "forward", many, -1, &result), "takes 2");
    REFUSED(model->call(probe, "forward", NULL, 0, &result), "missing");
    REFUSED(call("forward", relight_of_kind(RELIGHT_DEFAULT)), "missing");
    REFUSED(call("forward", relight_of_float(1)), "is a `float`");
    REFUSED(call("pick", relight_of_float(1)), "is a `float`");
    REFUSED(call("forward", relight_of_kind(10)), "no known kind");
    REFUSED(call("forward", relight_of_kind(-1)), "no known kind");
    REFUSED(call("forward", relight_of_kind(RELIGHT_TENSOR)), "not valid");
    REFUSED(call("forward", floats(NULL)), "null address");
    REFUSED(call("forward", relight_of_tensor(X, RELIGHT_INT32, 2, SHAPE)), "int32[2, 3]");
    REFUSED(call("forward", relight_of_tensor(X, 0x1234, 2, SHAPE)), "not valid");
    REFUSED(call("forward", relight_of_tensor(X, 0xFFFF, 2, SHAPE)), "not valid");
    REFUSED(call("forward", relight_of_tensor(X, RELIGHT_FLOAT32, 1, SHAPE)), "float32[2]");
    REFUSED(call("forward", relight_of_tensor(X, RELIGHT_FLOAT32, 2, (const int64_t[]){3, 2})), "float32[3, 2]");
    REFUSED(call("forward", relight_of_tensor(X, RELIGHT_FLOAT32, 2, NULL)), "not valid");
    REFUSED(call("forward", relight_of_tensor(X, RELIGHT_FLOAT32, -1, SHAPE)), "not valid");
    REFUSED(call("forward", relight_of_tensor(X, RELIGHT_FLOAT32, INT32_MAX, SHAPE)), "not valid");
    x.as.tensor.device.device_type = 2;
    REFUSED(call("forward", x), "not valid");
    x = floats(X);
    x.as.tensor.dtype.lanes = 4;
    REFUSED(call("forward", x), "not valid");
    static const int64_t SIZES[] = {-1, INT64_MIN, INT64_MAX, (int64_t)1 << 61};
    for (int n = 0; n < 4; n++) REFUSED(probe_rows(probe, (const double[]){0}, SIZES[n], NULL, NULL, NULL), "rows");
    CHECK(calls_of(probe) == 0);

    /* It is valid, but its contiguous copy does not fit in memory. */
    x = relight_of_tensor((const double[]){0}, RELIGHT_FLOAT64, 2, (const int64_t[]){(int64_t)1 << 41, 3});
    x.as.tensor.strides = (const int64_t[]){0, 0};
    CHECK(has_failed(call("rows", x), RELIGHT_NO_MEMORY, "memory"));
}

static void null_instances(void) {
    relight_instance *made = probe;
    relight_value x = floats(X);
    CHECK(model->create(NULL, &made) == RELIGHT_BAD_ARGUMENT && !made);
    made = probe;
    CHECK(model->clone(NULL, &made) == RELIGHT_BAD_ARGUMENT && !made);
    const relight_status statuses[] = {
        model->create(model, NULL), model->clone(probe, NULL), model->reset(NULL),
        probe_forward(NULL, X, 0, NULL), model->get_attribute(NULL, "gain", &result),
        model->set_attribute(NULL, "gain", &x), model->copy_tensor(NULL, &x.as.tensor, &x.as.tensor),
        model->seed(NULL, 0), model->set_threads(NULL, 2), model->set_printer(NULL, NULL, NULL)};
    for (size_t n = 0; n < sizeof statuses / sizeof *statuses; n++) CHECK(statuses[n] == RELIGHT_BAD_ARGUMENT);
    CHECK(strstr(probe_error(NULL), "no instance"));
    probe_destroy(NULL);
}

static void seeds(void) {
    float first[2], seeded[2], again[2];
    relight_instance *twin;
    OK(probe_noise(probe, first));
    OK(model->seed(probe, 7));
    OK(model->clone(probe, &twin));
    OK(probe_noise(probe, seeded));
    OK(probe_noise(twin, again));
    CHECK(IS_NOISE(seeded) && IS_NOISE(again) && !IS_NOISE(first));
    OK(model->reset(twin));
    OK(probe_noise(twin, again));
    CHECK(!memcmp(first, again, sizeof first));
    probe_destroy(twin);
}

static void threads(void) {
    const int64_t start = 5, count = 1 << 18;
    REFUSED(model->set_threads(probe, 0), "from 1");
    REFUSED(model->set_threads(probe, -3), "from 1");
    REFUSED(model->set_threads(probe, INT64_MAX), "from 1");
    /* The last of these are still running when the instance is destroyed. */
    for (const char *wanted = "312"; *wanted; wanted++) {
        relight_tensor out;
        OK(model->set_threads(probe, *wanted - '0'));
        OK(probe_spread(probe, &start, count, &out));
        for (int64_t n = 0; n < count; n += 97) CHECK(((int64_t *)out.data)[n] == 2 * n + 5);
    }
}

int main(void) {
    void (*const tests[])(void) = {
        state_clones_and_reset, attributes_and_files, strides, free_sizes, copies, kept_arguments,
        results_as_arguments, containers, failures_and_prints, wrong_arguments, null_instances, seeds, threads};
    model = probe_model();
    for (size_t n = 0; n < sizeof tests / sizeof *tests; n++) {
        CHECK(probe_create(&probe) == RELIGHT_OK);
        tests[n]();
        probe_destroy(probe);
    }
    return 0;
}
