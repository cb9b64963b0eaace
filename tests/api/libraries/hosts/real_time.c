/* After a method's first call there is no allocation, lock or system call, and no thread unasked. */
#define _GNU_SOURCE
#include <dirent.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "checks.h"
#include "counting.h"
#include "libprobe.h"
#include "libramp.h"

enum { NO_FILTER = 77 };
static const float X[6] = {1, 2, 3, 4, 5, 6};

static void check_ramp(relight_instance *ramp, int64_t start, int64_t count) {
    relight_tensor out;
    CHECK(ramp_forward(ramp, &start, count, &out) == RELIGHT_OK);
    CHECK(out.shape[0] == count && ((int64_t *)out.data)[count - 1] == 2 * (count - 1) + start);
}

static void stateless(relight_instance *ramp, int step) { check_ramp(ramp, step, 48); }

static void over_16_megabytes(relight_instance *ramp, int step) { check_ramp(ramp, step, 2200000); }

static void reshaped_state(relight_instance *probe, int step) {
    float out[6];
    CHECK(probe_stream(probe, X, out) == RELIGHT_OK && out[5] == 12 * (step + 1));
}

static void several_methods(relight_instance *probe, int step) {
    float out[6];
    int64_t count;
    reshaped_state(probe, step);
    CHECK(probe_forward(probe, X, 0, out) == RELIGHT_OK && out[0] == 2 * (step + 1));
    CHECK(probe_swap(probe, X, out) == RELIGHT_OK && out[0] == (step > 0));
    CHECK(probe_noise(probe, out) == RELIGHT_OK);
    CHECK(probe_rows(probe, (const double[12]){0}, 4, NULL, NULL, &count) == RELIGHT_OK && count == 4);
}

static void asks_the_system(relight_instance *instance, int step) { (void)instance, (void)step, getppid(); }

/* From here on, any system call but the one that ends this process kills it. */
static bool forbid_system_calls(void) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP)};
    struct sock_fprog filter = {4, steps};
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    return !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
}

/* Makes the calls in a child process, and says how that ended. */
static const char *steady(const relight_model *model, void (*work)(relight_instance *, int), int steps) {
    int status;
    pid_t child = fork();
    if (!child) {
        relight_instance *instance;
        allocator_calls = 0;
        CHECK(model->create(model, &instance) == RELIGHT_OK && allocator_calls > 0);
        work(instance, 0);
        const bool is_filtered = forbid_system_calls();
        allocator_calls = 0;
        for (int step = 1; step < steps; step++) work(instance, step);
        _exit(allocator_calls ? 2 : is_filtered ? 0 : NO_FILTER);
    }
    CHECK(waitpid(child, &status, 0) == child);
    if (WIFSIGNALED(status)) return WTERMSIG(status) == SIGSYS ? "system call" : "crash";
    return !WEXITSTATUS(status) ? "steady" : WEXITSTATUS(status) == NO_FILTER ? "no allocation" : "allocation or error";
}

static int thread_count(void) {
    int count = 0;
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *each; (each = readdir(tasks));) count += each->d_name[0] != '.';
    closedir(tasks);
    return count;
}

static void *stream_alone(void *scale) {
    const float x[6] = {*(float *)scale};
    float out[6];
    relight_instance *probe;
    CHECK(probe_create(&probe) == RELIGHT_OK && probe_model()->seed(probe, 7) == RELIGHT_OK);
    for (int step = 1; step <= 20000; step++) {
        CHECK(probe_stream(probe, x, out) == RELIGHT_OK && out[0] == 2 * x[0] * step);
        CHECK(probe_forward(probe, x, 0, out) == RELIGHT_OK && out[0] == 2 * x[0] * step);
    }
    CHECK(probe_noise(probe, out) == RELIGHT_OK && IS_NOISE(out));
    probe_destroy(probe);
    return NULL;
}

int main(void) {
    printf("control: %s\n", steady(ramp_model(), asks_the_system, 2));
    printf("stateless: %s\n", steady(ramp_model(), stateless, 20000));
    printf("over 16 MB: %s\n", steady(ramp_model(), over_16_megabytes, 12));
    printf("reshaped state: %s\n", steady(probe_model(), reshaped_state, 20000));
    printf("several methods: %s\n", steady(probe_model(), several_methods, 20000));

    relight_instance *ramp;
    CHECK(ramp_create(&ramp) == RELIGHT_OK);
    over_16_megabytes(ramp, 0);
    CHECK(thread_count() == 1);
    CHECK(ramp_model()->set_threads(ramp, 3) == RELIGHT_OK && thread_count() == 3);
    over_16_megabytes(ramp, 1);
    ramp_destroy(ramp);
    /* A thread that has been joined may be listed for a moment longer. */
    for (int tries = 0; thread_count() > 1; tries++, usleep(1000)) CHECK(tries < 60000);

    float scales[4] = {1, 2, 3, 4};
    pthread_t threads[4];
    for (int n = 0; n < 4; n++) CHECK(!pthread_create(threads + n, NULL, stream_alone, scales + n));
    for (int n = 0; n < 4; n++) CHECK(!pthread_join(threads[n], NULL));
    return 0;
}
