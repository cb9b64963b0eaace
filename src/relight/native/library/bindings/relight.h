/* The interface that all of relight's libraries have. It is C99, and may be included from C++. */
#ifndef RELIGHT_H
#define RELIGHT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A later version only adds fields at the end of `relight_model`, and kinds and statuses. */
#define RELIGHT_ABI_VERSION 1

typedef int32_t relight_status;
enum {
    RELIGHT_OK = 0,
    /* A name, or the kind, dtype or sizes of a value, is wrong. Nothing has run. */
    RELIGHT_BAD_ARGUMENT = 1,
    /* The model has raised an error. What it wrote before that stays written. */
    RELIGHT_RAISED = 2,
    /* The call has reached something that the library has no code for. */
    RELIGHT_NOT_COMPILED = 3,
    RELIGHT_NO_MEMORY = 4,
    /* This processor lacks instructions that the model's `processor` lists. */
    RELIGHT_WRONG_PROCESSOR = 5
};

/* These three have the layout and the codes of DLPack's DLDataType, DLDevice and DLTensor. */
typedef struct relight_dtype {
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
} relight_dtype;

typedef struct relight_device {
    int32_t device_type;
    int32_t device_id;
} relight_device;

typedef struct relight_tensor {
    void *data;
    relight_device device;
    int32_t ndim;
    relight_dtype dtype;
    const int64_t *shape;
    /* In elements, or NULL for row-major order. */
    const int64_t *strides;
    uint64_t byte_offset;
} relight_tensor;

/* DLPack's code of a dtype, and its bits times 256. */
enum {
    RELIGHT_INT8 = 0x0800, RELIGHT_INT16 = 0x1000, RELIGHT_INT32 = 0x2000, RELIGHT_INT64 = 0x4000,
    RELIGHT_UINT8 = 0x0801, RELIGHT_FLOAT16 = 0x1002, RELIGHT_FLOAT32 = 0x2002,
    RELIGHT_FLOAT64 = 0x4002, RELIGHT_BFLOAT16 = 0x1004, RELIGHT_COMPLEX64 = 0x4005,
    RELIGHT_COMPLEX128 = 0x8005, RELIGHT_BOOL8 = 0x0806
};

enum {
    RELIGHT_NONE = 0,
    /* `as.integer` is 0 or 1. */
    RELIGHT_BOOL = 1,
    RELIGHT_INT = 2,
    RELIGHT_FLOAT = 3,
    /* Also the name of an enum's member, of a device or of a dtype. */
    RELIGHT_STRING = 4,
    RELIGHT_TENSOR = 5,
    /* Also a named tuple, or the fields of an object. */
    RELIGHT_TUPLE = 6,
    /* Also a set. */
    RELIGHT_LIST = 7,
    /* `as.items.data` has `count` pairs: a key, and then its value. */
    RELIGHT_DICT = 8,
    /* As an argument: the parameter's default. */
    RELIGHT_DEFAULT = 9
};

typedef struct relight_value {
    int64_t kind;
    union {
        int64_t integer;
        double real;
        /* UTF-8. In a result, a zero byte follows it. */
        struct { const char *data; int64_t size; } string;
        struct { const struct relight_value *data; int64_t count; } items;
        relight_tensor tensor;
    } as;
} relight_value;

typedef struct relight_file {
    const char *name;
    /* A zero byte follows it. */
    const char *data;
    int64_t size;
} relight_file;

/* The state of one stream of calls. One thread at a time may use it. */
typedef struct relight_instance relight_instance;

/* Is given each line that the model prints, with a zero byte after it and no newline.
 * It must not use the instance that is printing. */
typedef void (*relight_printer)(void *user, const char *line, int64_t size);

/* The code and the weights, which all instances share. It lasts as long as the library. */
typedef struct relight_model {
    int64_t abi_version;
    const char *name;
    /* The instructions that it needs, in words. */
    const char *processor;
    /* JSON: the type of each parameter, result and attribute. */
    const char *signature;
    int64_t method_count;
    const char *const *method_names;
    int64_t attribute_count;
    const char *const *attribute_names;
    int64_t file_count;
    const relight_file *files;

    /* These two set `*made`, to NULL if they fail. A clone has the same state, and no threads. */
    relight_status (*create)(const struct relight_model *model, relight_instance **made);
    relight_status (*clone)(const relight_instance *original, relight_instance **made);
    /* Goes back to the state and the seed that `create` gives. */
    relight_status (*reset)(relight_instance *instance);
    /* It takes NULL too. */
    void (*destroy)(relight_instance *instance);
    /* The text of the instance's last failure. */
    const char *(*error)(const relight_instance *instance);

    /* Arguments that are left out at the end take their defaults. `result` may be NULL.
     * A tensor that the model writes must not overlap another argument.
     * What a result points to is the instance's. It is valid until the next call on that instance
     * returns, so it may be an argument of that call. Its tensors are in row-major order. */
    relight_status (*call)(relight_instance *instance, const char *method,
                           const relight_value *arguments, int64_t count, relight_value *result);
    /* A value is valid as long as a result is. Getting one counts as a call. */
    relight_status (*get_attribute)(relight_instance *instance, const char *name, relight_value *value);
    relight_status (*set_attribute)(relight_instance *instance, const char *name, const relight_value *value);
    /* Copies between tensors of one dtype and shape, with any strides. They may overlap.
     * Results stay valid. */
    relight_status (*copy_tensor)(relight_instance *instance, const relight_tensor *source,
                                  const relight_tensor *target);

    /* As `torch.manual_seed`, for this instance alone. */
    relight_status (*seed)(relight_instance *instance, uint64_t seed);
    /* Starts `count - 1` threads of the instance's own, which share large steps. */
    relight_status (*set_threads)(relight_instance *instance, int64_t count);
    /* By default, lines go to standard output. With NULL they go nowhere. */
    relight_status (*set_printer)(relight_instance *instance, relight_printer printer, void *user);
} relight_model;

/* Each shared library has a function of this type, by this name, for `dlsym`. */
typedef const relight_model *(*relight_entry)(void);
#define RELIGHT_ENTRY "relight_get_model"

static inline relight_value relight_of_kind(int64_t kind) {
    relight_value value;
    memset(&value, 0, sizeof value);
    value.kind = kind;
    return value;
}

static inline relight_value relight_of_bool(bool flag) {
    relight_value value = relight_of_kind(RELIGHT_BOOL);
    value.as.integer = flag;
    return value;
}

static inline relight_value relight_of_int(int64_t number) {
    relight_value value = relight_of_kind(RELIGHT_INT);
    value.as.integer = number;
    return value;
}

static inline relight_value relight_of_float(double number) {
    relight_value value = relight_of_kind(RELIGHT_FLOAT);
    value.as.real = number;
    return value;
}

static inline relight_value relight_of_string(const char *text) {
    relight_value value = relight_of_kind(RELIGHT_STRING);
    value.as.string.data = text;
    value.as.string.size = text ? (int64_t)strlen(text) : -1;
    return value;
}

/* `kind` is RELIGHT_TUPLE, RELIGHT_LIST or RELIGHT_DICT. */
static inline relight_value relight_of_items(int64_t kind, const relight_value *items, int64_t count) {
    relight_value value = relight_of_kind(kind);
    value.as.items.data = items;
    value.as.items.count = count;
    return value;
}

/* `dtype` is one such as RELIGHT_FLOAT32. The order is row-major, unless you then set `strides`. */
static inline relight_value relight_of_tensor(const void *data, int dtype, int32_t ndim, const int64_t *shape) {
    relight_value value = relight_of_kind(RELIGHT_TENSOR);
    value.as.tensor.data = (void *)(uintptr_t)data;
    value.as.tensor.device.device_type = 1;
    value.as.tensor.ndim = ndim;
    value.as.tensor.dtype.code = (uint8_t)(dtype & 0xFF);
    value.as.tensor.dtype.bits = (uint8_t)(dtype >> 8);
    value.as.tensor.dtype.lanes = 1;
    value.as.tensor.shape = shape;
    return value;
}

/* The value under a string key of a dict, or NULL. */
static inline const relight_value *relight_find(const relight_value *dict, const char *key) {
    for (int64_t index = 0; dict->kind == RELIGHT_DICT && index < dict->as.items.count; index++) {
        const relight_value *pair = dict->as.items.data + 2 * index;
        if (pair->kind == RELIGHT_STRING && (size_t)pair->as.string.size == strlen(key) &&
            memcmp(pair->as.string.data, key, strlen(key)) == 0)
            return pair + 1;
    }
    return NULL;
}

#ifdef __cplusplus
}
#endif
#endif
