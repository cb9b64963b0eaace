// Calls relight's libraries from C++17, in the manner of libtorch:
//
//     relight::Module policy = relight::load("libpolicy.so");
//     relight::Tensor action = policy.forward({relight::from_blob(state, {1, 48})}).toTensor();
#ifndef RELIGHT_HPP
#define RELIGHT_HPP

#include <complex>
#include <cstring>
#include <filesystem>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#ifdef _WIN32
#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <windows.h>
#else
#include <dlfcn.h>
#endif

#include "relight.h"

namespace relight {

class Error : public std::runtime_error {
public:
    explicit Error(const std::string &text, relight_status status = RELIGHT_BAD_ARGUMENT)
        : std::runtime_error(text), status_(status) {}
    relight_status status() const { return status_; }

private:
    relight_status status_;
};

// The code of an element type, such as RELIGHT_FLOAT32 for float.
template <class T> constexpr int dtype_of() {
    constexpr bool is_complex = std::is_same_v<T, std::complex<float>> || std::is_same_v<T, std::complex<double>>;
    static_assert(std::is_arithmetic_v<T> || is_complex, "no tensor has elements of this type");
    constexpr int code = is_complex ? 5 : std::is_same_v<T, bool> ? 6 : std::is_floating_point_v<T> ? 2 : std::is_unsigned_v<T>;
    return code | int(sizeof(T)) << 11;
}

// Copies of a Tensor share its elements.
class Tensor {
public:
    // Borrows the caller's memory. Strides are in elements, and by default row-major.
    Tensor(const void *data, int dtype, std::vector<int64_t> sizes, const std::vector<int64_t> &strides = {}) {
        const size_t rank = sizes.size();
        if (!strides.empty() && strides.size() != rank) throw Error("a tensor has as many strides as sizes");
        sizes.insert(sizes.end(), strides.begin(), strides.end());
        auto layout = std::make_shared<std::vector<int64_t>>(std::move(sizes));
        raw_ = relight_of_tensor(data, dtype, static_cast<int32_t>(rank), layout->data()).as.tensor;
        raw_.strides = strides.empty() ? nullptr : layout->data() + rank;
        owner_ = layout;
    }

    int dtype() const { return raw_.dtype.code | raw_.dtype.bits << 8; }
    int64_t dim() const { return raw_.ndim; }
    std::vector<int64_t> sizes() const { return {raw_.shape, raw_.shape + raw_.ndim}; }
    int64_t size(int64_t index) const {
        if (index < -dim() || index >= dim()) throw Error("the tensor has no dimension " + std::to_string(index));
        return raw_.shape[index < 0 ? index + dim() : index];
    }
    int64_t numel() const {
        int64_t count = 1;
        for (int64_t index = 0; index < dim(); index++) count *= raw_.shape[index];
        return count;
    }
    // The elements of a result are in row-major order.
    void *data_ptr() const { return static_cast<char *>(raw_.data) + raw_.byte_offset; }
    template <class T> T *data_ptr() const {
        if (dtype() != dtype_of<std::remove_const_t<T>>()) throw Error("the tensor's elements are of another type");
        return static_cast<T *>(data_ptr());
    }
    template <class T> T item() const {
        if (numel() != 1) throw Error("the tensor has " + std::to_string(numel()) + " elements, not one");
        return *data_ptr<T>();
    }
    const relight_tensor &raw() const { return raw_; }

private:
    friend class IValue;
    Tensor(const relight_tensor &raw, std::shared_ptr<const void> owner) : raw_(raw), owner_(std::move(owner)) {}

    relight_tensor raw_;
    std::shared_ptr<const void> owner_;
};

template <class T> Tensor from_blob(const T *data, std::vector<int64_t> sizes, const std::vector<int64_t> &strides = {}) {
    return Tensor(data, dtype_of<T>(), std::move(sizes), strides);
}

// An argument or a result. Copying one, or taking an item of it, allocates nothing.
class IValue {
public:
    IValue(std::nullopt_t = std::nullopt) : raw_(relight_of_kind(RELIGHT_NONE)) {}
    template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
    IValue(T number)
        : raw_(std::is_same_v<T, bool> ? relight_of_bool(static_cast<bool>(number))
               : std::is_integral_v<T> ? relight_of_int(static_cast<int64_t>(number))
                                       : relight_of_float(static_cast<double>(number))) {}
    IValue(const char *text) : IValue(text ? std::string(text) : throw Error("the string is null")) {}
    IValue(std::string text) : raw_(relight_of_kind(RELIGHT_STRING)) {
        auto own = std::make_shared<std::string>(std::move(text));
        raw_.as.string = {own->c_str(), static_cast<int64_t>(own->size())};
        owner_ = own;
    }
    IValue(const Tensor &tensor) : raw_(relight_of_kind(RELIGHT_TENSOR)), owner_(tensor.owner_) {
        raw_.as.tensor = tensor.raw_;
    }
    // Borrows all that `raw` points to.
    explicit IValue(const relight_value &raw) : raw_(raw) {}

    static IValue tuple(std::vector<IValue> items) { return holding(RELIGHT_TUPLE, std::move(items)); }
    static IValue list(std::vector<IValue> items) { return holding(RELIGHT_LIST, std::move(items)); }
    static IValue dict(const std::vector<std::pair<IValue, IValue>> &entries) {
        std::vector<IValue> items;
        for (const auto &[key, value] : entries) items.insert(items.end(), {key, value});
        return holding(RELIGHT_DICT, std::move(items));
    }
    // Stands for the default of a parameter that is not the last.
    static IValue omitted() { return IValue(relight_of_kind(RELIGHT_DEFAULT)); }

    bool isNone() const { return raw_.kind == RELIGHT_NONE; }
    bool isBool() const { return raw_.kind == RELIGHT_BOOL; }
    bool isInt() const { return raw_.kind == RELIGHT_INT; }
    bool isDouble() const { return raw_.kind == RELIGHT_FLOAT; }
    bool isString() const { return raw_.kind == RELIGHT_STRING; }
    bool isTensor() const { return raw_.kind == RELIGHT_TENSOR; }
    bool isTuple() const { return raw_.kind == RELIGHT_TUPLE; }
    bool isList() const { return raw_.kind == RELIGHT_LIST; }
    bool isDict() const { return raw_.kind == RELIGHT_DICT; }

    bool toBool() const { return expect(isBool(), "a bool").as.integer != 0; }
    int64_t toInt() const { return expect(isInt(), "an int").as.integer; }
    double toDouble() const { return expect(isDouble(), "a float").as.real; }
    std::string toString() const { return std::string(toStringView()); }
    std::string_view toStringView() const {
        return {expect(isString(), "a string").as.string.data, static_cast<size_t>(raw_.as.string.size)};
    }
    Tensor toTensor() const { return Tensor(expect(isTensor(), "a tensor").as.tensor, owner_); }
    std::vector<IValue> toTuple() const { return expect(isTuple(), "a tuple"), items(); }
    std::vector<IValue> toList() const { return expect(isList(), "a list"), items(); }
    std::vector<std::pair<IValue, IValue>> toDict() const {
        std::vector<std::pair<IValue, IValue>> entries;
        for (int64_t index = 0; index < expect(isDict(), "a dict").as.items.count; index++)
            entries.emplace_back(item(2 * index), item(2 * index + 1));
        return entries;
    }

    int64_t size() const { return expect(isTuple() || isList() || isDict(), "a container").as.items.count; }
    IValue operator[](int64_t index) const {
        if (index < 0 || index >= expect(isTuple() || isList(), "a tuple or a list").as.items.count)
            throw Error("there is no item " + std::to_string(index));
        return item(index);
    }
    IValue at(const char *key) const {
        const relight_value *found = relight_find(&expect(isDict(), "a dict"), key);
        if (!found) throw Error(std::string("the dict has no key `") + key + "`");
        return item(found - raw_.as.items.data);
    }
    const relight_value &raw() const { return raw_; }

private:
    friend class Module;

    const relight_value &expect(bool is_so, const char *wanted) const {
        static const char *const kinds[] = {"None", "a bool", "an int", "a float", "a string", "a tensor", "a tuple", "a list", "a dict"};
        if (is_so) return raw_;
        const bool is_known = raw_.kind >= 0 && raw_.kind <= RELIGHT_DICT;
        throw Error(std::string("the value is ") + (is_known ? kinds[raw_.kind] : "of another kind") + ", not " + wanted);
    }
    IValue item(int64_t index) const {
        IValue found(raw_.as.items.data[index]);
        found.owner_ = owner_;
        return found;
    }
    std::vector<IValue> items() const {
        std::vector<IValue> found;
        for (int64_t index = 0; index < size() << isDict(); index++) found.push_back(item(index));
        return found;
    }
    static IValue holding(int64_t kind, std::vector<IValue> items) {
        auto own = std::make_shared<std::pair<std::vector<IValue>, std::vector<relight_value>>>();
        for (const IValue &each : items) own->second.push_back(each.raw_);
        IValue made(relight_of_items(kind, own->second.data(), static_cast<int64_t>(items.size()) >> (kind == RELIGHT_DICT)));
        own->first = std::move(items);
        made.owner_ = own;
        return made;
    }
    // A copy of a result that needs neither its instance nor its library.
    IValue owned() const {
        if (isString()) return toString();
        if (isTensor()) {
            // The sizes, and then the elements.
            const Tensor source = toTensor();
            const size_t rank = static_cast<size_t>(source.dim());
            const size_t bytes = static_cast<size_t>(source.numel()) * (source.raw_.dtype.bits / 8u);
            std::shared_ptr<unsigned char[]> own(new unsigned char[8 * rank + bytes]);
            if (rank) std::memcpy(own.get(), source.raw_.shape, 8 * rank);
            if (bytes) std::memcpy(own.get() + 8 * rank, source.data_ptr(), bytes);
            const auto *sizes = static_cast<const int64_t *>(static_cast<void *>(own.get()));
            return Tensor(relight_of_tensor(own.get() + 8 * rank, source.dtype(), source.raw_.ndim, sizes).as.tensor, own);
        }
        if (!isTuple() && !isList() && !isDict()) return *this;
        std::vector<IValue> copies = items();
        for (IValue &each : copies) each = each.owned();
        return holding(raw_.kind, std::move(copies));
    }

    relight_value raw_;
    std::shared_ptr<const void> owner_;
};

// One instance of a model, for one thread at a time. It can be moved, and `clone` copies it.
class Module {
public:
    // For a library that is linked: `relight::Module policy(policy_model());`
    explicit Module(const relight_model *model) : Module(model, nullptr, nullptr) {}

    IValue forward(std::initializer_list<IValue> arguments) { return run_method("forward", arguments); }
    IValue forward(const std::vector<IValue> &arguments) { return run_method("forward", arguments); }
    IValue run_method(const char *name, std::initializer_list<IValue> arguments = {}) { return call(name, arguments).owned(); }
    IValue run_method(const char *name, const std::vector<IValue> &arguments) { return call(name, arguments).owned(); }
    // Allocates nothing after a method's first call. The result is valid until the next call returns.
    IValue run_borrowed(const char *name, std::initializer_list<IValue> arguments = {}) { return call(name, arguments); }
    // Copies between tensors of one dtype and shape, with any strides.
    void copy(const Tensor &source, const Tensor &target) { check(model().copy_tensor(instance(), &source.raw(), &target.raw())); }

    // Getting an attribute counts as a call.
    IValue attr(const char *name) {
        relight_value value;
        check(model().get_attribute(instance(), name, &value));
        return IValue(value).owned();
    }
    void setattr(const char *name, const IValue &value) { check(model().set_attribute(instance(), name, &value.raw())); }
    std::vector<std::string> method_names() const { return {model().method_names, model().method_names + model().method_count}; }
    std::vector<std::string> attribute_names() const {
        return {model().attribute_names, model().attribute_names + model().attribute_count};
    }
    std::map<std::string, std::string> extra_files() const {
        std::map<std::string, std::string> found;
        for (int64_t index = 0; index < model().file_count; index++) {
            const relight_file &file = model().files[index];
            found[file.name].assign(file.data, static_cast<size_t>(file.size));
        }
        return found;
    }

    Module clone() const { return Module(&model(), instance_.get_deleter().library, instance()); }
    void reset() { check(model().reset(instance())); }
    void manual_seed(uint64_t seed) { check(model().seed(instance(), seed)); }
    void set_num_threads(int64_t count) { check(model().set_threads(instance(), count)); }
    void set_printer(relight_printer printer, void *user = nullptr) { check(model().set_printer(instance(), printer, user)); }

    // For the C interface, and a library's typed functions.
    const relight_model &model() const { return *instance_.get_deleter().model; }
    relight_instance *instance() const { return instance_.get(); }

private:
    friend Module load(const std::filesystem::path &path);

    // It holds the library, which has to stay loaded until the instance is gone.
    struct Destroyer {
        const relight_model *model;
        std::shared_ptr<void> library;
        void operator()(relight_instance *instance) const { model->destroy(instance); }
    };

    Module(const relight_model *model, std::shared_ptr<void> library, const relight_instance *original)
        : instance_(nullptr, Destroyer{model, std::move(library)}) {
        if (!model || model->abi_version < RELIGHT_ABI_VERSION) throw Error("the model is null, or older than this header");
        relight_instance *made;
        const relight_status status = original ? model->clone(original, &made) : model->create(model, &made);
        if (status == RELIGHT_WRONG_PROCESSOR) throw Error(std::string("the model needs another processor: ") + model->processor, status);
        if (status != RELIGHT_OK) throw Error("there is not enough memory for an instance", status);
        instance_.reset(made);
    }
    void check(relight_status status) const {
        if (status != RELIGHT_OK) throw Error(model().error(instance()), status);
    }
    template <class Values> IValue call(const char *name, const Values &arguments) {
        arguments_.clear();
        for (const IValue &each : arguments) arguments_.push_back(each.raw());
        relight_value result;
        check(model().call(instance(), name, arguments_.data(), static_cast<int64_t>(arguments_.size()), &result));
        return IValue(result);
    }

    std::unique_ptr<relight_instance, Destroyer> instance_;
    std::vector<relight_value> arguments_;
};

// This runs the file's machine code, so load only a library that you trust.
inline Module load(const std::filesystem::path &path) {
    // The system would look for a bare name in its own folders.
    const std::filesystem::path file = std::filesystem::current_path() / path;
#ifdef _WIN32
    HMODULE handle = LoadLibraryW(file.c_str());
    if (!handle) {
        const DWORD code = GetLastError();
        throw Error("cannot load " + path.string() + ": error " + std::to_string(code));
    }
    std::shared_ptr<void> library(handle, FreeLibrary);
    auto entry = reinterpret_cast<relight_entry>(reinterpret_cast<void (*)()>(GetProcAddress(handle, RELIGHT_ENTRY)));
#else
    void *handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (!handle) throw Error(std::string("cannot load ") + dlerror());
    std::shared_ptr<void> library(handle, dlclose);
    auto entry = reinterpret_cast<relight_entry>(dlsym(handle, RELIGHT_ENTRY));
#endif
    if (!entry) throw Error(path.string() + " is not a library that relight has compiled");
    return Module(entry(), library, nullptr);
}

}  // namespace relight
#endif
