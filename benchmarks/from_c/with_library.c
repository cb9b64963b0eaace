/* Opens one of relight's libraries, and calls its `forward` by name. */
#include <dlfcn.h>

#include "harness.h"
#include "relight.h"

static const relight_model *model;
static relight_instance *instance;
static relight_value result;
static int64_t argument_count;

static void open_model(const char *path, const char *variant) {
    void *library = dlopen(path, RTLD_NOW);
    require(library != NULL, dlerror());
    model = ((relight_entry)dlsym(library, RELIGHT_ENTRY))();
    require(model->create(model, &instance) == RELIGHT_OK, model->error(NULL));
}

static void *prepare(const argument *arguments, int64_t count) {
    relight_value *values = calloc(argument_count = count, sizeof(relight_value));
    for (int64_t index = 0; index < count; index++) {
        argument each = arguments[index];
        int dtype = each.kind == FLOATS ? RELIGHT_FLOAT32 : RELIGHT_INT64;
        values[index] = each.kind == AN_INT ? relight_of_int(*(int64_t *)each.data)
                                            : relight_of_tensor(each.data, dtype, each.ndim, each.shape);
    }
    return values;
}

static void call(void *prepared) {
    if (model->call(instance, "forward", prepared, argument_count, &result) != RELIGHT_OK)
        require(0, model->error(instance));
}

static void write_value(const relight_value *value, FILE *file) {
    if (value->kind == RELIGHT_TUPLE) {
        for (int64_t index = 0; index < value->as.items.count; index++)
            write_value(value->as.items.data + index, file);
        return;
    }
    const relight_tensor *tensor = &value->as.tensor;
    size_t count = 1;
    for (int dim = 0; dim < tensor->ndim; dim++) count *= tensor->shape[dim];
    fwrite((char *)tensor->data + tensor->byte_offset, sizeof(float), count, file);
}

static void write_answer(FILE *file) { write_value(&result, file); }
