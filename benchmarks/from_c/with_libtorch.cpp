// Loads an archive with libtorch, and calls its `forward` in inference mode on one thread.
#include <ATen/Parallel.h>
#include <ATen/ops/from_blob.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/serialization/import.h>

#include "harness.h"

using Arguments = std::vector<c10::IValue>;

// Never freed, since libtorch's own statics may go first.
static torch::jit::Method *forward;
static c10::IValue &result = *new c10::IValue;

static void open_model(const char *path, const char *variant) {
    at::set_num_threads(1);
    new c10::InferenceMode;
    auto *module = new torch::jit::Module(torch::jit::load(path, at::kCPU));
    module->eval();
    if (std::string(variant) == "frozen") *module = torch::jit::freeze(*module);
    if (std::string(variant) == "optimize_for_inference")
        *module = torch::jit::optimize_for_inference(*module);
    forward = new torch::jit::Method(module->get_method("forward"));
}

static void *prepare(const argument *arguments, int64_t count) {
    auto *values = new Arguments;
    for (const argument *each = arguments; each < arguments + count; each++) {
        at::IntArrayRef shape(each->shape, each->ndim);
        auto tensor = at::from_blob(each->data, shape, each->kind == FLOATS ? at::kFloat : at::kLong);
        values->push_back(each->kind == AN_INT ? c10::IValue(tensor.item<int64_t>()) : tensor);
    }
    return values;
}

static void call(void *prepared) { result = (*forward)(*static_cast<Arguments *>(prepared)); }

static void write_value(const c10::IValue &value, FILE *file) {
    if (value.isTuple()) {
        for (const c10::IValue &item : value.toTupleRef().elements()) write_value(item, file);
        return;
    }
    at::Tensor tensor = value.toTensor().contiguous();
    fwrite(tensor.data_ptr<float>(), sizeof(float), tensor.numel(), file);
}

static void write_answer(FILE *file) { write_value(result, file); }
