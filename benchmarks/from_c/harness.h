/* The `main` of both hosts: HOST MODEL VARIANT CALLS ANSWERS PASSES.
 *
 * It makes all the calls PASSES times, writes the last pass's answers, and prints its peak memory
 * in bytes. Then, for each number of seconds on its input, it calls for that long and prints the
 * seconds per call. `hosts.py` writes CALLS. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { AN_INT, FLOATS, INTS };

/* An int is held as a tensor with no dimensions. */
typedef struct {
    int64_t kind, ndim, *shape;
    void *data;
} argument;

static void open_model(const char *path, const char *variant);
/* Converts arguments once, before any call is timed. */
static void *prepare(const argument *arguments, int64_t count);
static void call(void *prepared);
/* Writes the floats of the last call's result. */
static void write_answer(FILE *file);

static void require(int condition, const char *complaint) {
    if (condition) return;
    fprintf(stderr, "%s\n", complaint);
    exit(1);
}

/* Aligned as PyTorch aligns its own tensors. */
static void *read_bytes(FILE *file, size_t count) {
    void *data = aligned_alloc(64, (count / 64 + 1) * 64);
    require(data && fread(data, 1, count, file) == count, "the calls cannot be read");
    return data;
}

static int64_t read_int(FILE *file) {
    int64_t number;
    require(fread(&number, sizeof number, 1, file) == 1, "the calls cannot be read");
    return number;
}

static void *read_call(FILE *file) {
    int64_t count = read_int(file);
    argument *arguments = (argument *)calloc(count, sizeof(argument));
    for (argument *each = arguments; each < arguments + count; each++) {
        each->kind = read_int(file);
        each->ndim = read_int(file);
        each->shape = (int64_t *)read_bytes(file, 8 * each->ndim);
        each->data = read_bytes(file, read_int(file));
    }
    return prepare(arguments, count);
}

/* `getrusage` would count the peak of the process that started this one. */
static long peak_bytes(void) {
    FILE *status = fopen("/proc/self/status", "r");
    char line[256];
    long kilobytes = 0;
    while (status && !kilobytes && fgets(line, sizeof line, status))
        sscanf(line, "VmHWM: %ld", &kilobytes);
    require(kilobytes > 0, "the peak memory cannot be read");
    return 1024 * kilobytes;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

int main(int word_count, char **words) {
    require(word_count == 6, "usage: HOST MODEL VARIANT CALLS ANSWERS PASSES");
    FILE *source = fopen(words[3], "rb"), *answers = fopen(words[4], "wb");
    require(source && answers, "the calls or the answers cannot be opened");
    open_model(words[1], words[2]);
    int64_t count = read_int(source);
    void **calls = (void **)calloc(count, sizeof(void *));
    for (int64_t index = 0; index < count; index++) calls[index] = read_call(source);
    for (int passes_left = atoi(words[5]); passes_left; passes_left--) {
        for (int64_t index = 0; index < count; index++) {
            call(calls[index]);
            if (passes_left == 1) write_answer(answers);
        }
    }
    fclose(answers);
    printf("%ld\n", peak_bytes());
    for (double seconds; fflush(stdout) == 0 && scanf("%lf", &seconds) == 1;) {
        double start = now(), elapsed, made = 0;
        for (; (elapsed = now() - start) < seconds; made += count)
            for (int64_t index = 0; index < count; index++) call(calls[index]);
        printf("%g\n", elapsed / made);
    }
    return 0;
}
