// relight.hpp, with libprobe.so loaded by its path and libramp.a linked.
#include "checks.h"
#include "counting.h"
#include "libramp.h"
#include "relight.hpp"

using relight::from_blob, relight::IValue, relight::Module, relight::Tensor;

#define THROWS(call, wanted, words) \
    try { \
        call; \
        CHECK(!"it throws"); \
    } catch (const relight::Error &error) { \
        CHECK(error.status() == wanted && std::strstr(error.what(), words)); \
    }

static_assert(relight::dtype_of<bool>() == RELIGHT_BOOL8 && relight::dtype_of<uint8_t>() == RELIGHT_UINT8);
static_assert(relight::dtype_of<int16_t>() == RELIGHT_INT16 && relight::dtype_of<double>() == RELIGHT_FLOAT64);
static_assert(relight::dtype_of<std::complex<double>>() == RELIGHT_COMPLEX128);

int main() {
    const float x[] = {1, 2, 3, 4, 5, 6};
    const Tensor rows = from_blob(x, {2, 3}), columns = from_blob(x, {2, 3}, {1, 2});
    IValue first, echoed;
    {
        Module probe = relight::load("libprobe.so");
        first = probe.forward({columns});
        Module twin = probe.clone();
        probe.setattr("gain", 3);
        CHECK(probe.forward(std::vector<IValue>{rows, 1.0}).toTensor().data_ptr<float>()[1] == 16);
        CHECK(probe.attr("calls").toInt() == 2 && twin.attr("gain").toDouble() == 2);
        probe.reset();
        CHECK(probe.forward({rows, IValue::omitted()}).toTensor().data_ptr<float>()[1] == 4.5);
        // The clone alone keeps the library loaded.
        probe = Module(ramp_model());
        const int64_t start = 3;
        probe.set_num_threads(2);
        CHECK(probe.forward({from_blob(&start, {}), 1}).toTensor().item<int64_t>() == 3);
        CHECK(probe.method_names() == std::vector<std::string>{"forward"} && probe.attribute_names().empty());
        probe = std::move(twin);

        probe.setattr("label", "second");
        CHECK(probe.attr("label").toString() == "second");
        CHECK(probe.extra_files().at("notes") == std::string("one\0two", 7));
        probe.manual_seed(7);
        const Tensor noise = probe.run_method("noise").toTensor();
        CHECK(IS_NOISE(noise.data_ptr<float>()));
        const int32_t numbers[] = {1, 2, 3, 4, 5, 6};
        echoed = probe.run_method("echo", {false, "text", std::nullopt, IValue::tuple({1, 0.5}), IValue::list({4, 5}),
                                           IValue::dict({{"key", from_blob(numbers, {2, 1, 3})}})});

        probe.set_printer(nullptr);
        THROWS(probe.run_method("pick", {7}), RELIGHT_RAISED, "not seven")
        THROWS(probe.forward({}), RELIGHT_BAD_ARGUMENT, "missing")
        THROWS(probe.forward({from_blob(x, {6})}), RELIGHT_BAD_ARGUMENT, "float32[6]")
        THROWS(probe.attr("gian"), RELIGHT_BAD_ARGUMENT, "gian")

        float out[6];
        const double ones[] = {1, 1, 1};
        const Tensor target = from_blob(out, {2, 3}, {1, 2}), row = from_blob(ones, {1, 3});
        for (int step = 1; step < 1000; step++) {
            allocator_calls = 0;
            probe.copy(probe.run_borrowed("stream", {rows}).toTensor(), target);
            CHECK(out[1] == 8 * step && probe.run_borrowed("rows", {row})[1][1].toInt() == 1);
            CHECK((allocator_calls == 0) == (step > 1));
        }
    }
    CHECK(!dlopen("./libprobe.so", RTLD_NOW | RTLD_NOLOAD));

    const Tensor kept = first.toTensor();
    first = IValue();
    CHECK(kept.sizes() == rows.sizes() && kept.size(-1) == 3 && kept.numel() == 6 && kept.data_ptr<float>()[1] == 6.5);
    CHECK(echoed.toTuple().size() == 6 && echoed[0].toBool() && echoed[1].toString() == "text!" && echoed[2].isNone());
    CHECK(echoed[3].toDouble() == 1.5 && echoed[4].size() == 4 && echoed[4].toList()[3].toInt() == 5);
    CHECK(echoed[5].toDict().at(0).first.toString() == "key" && echoed[5].at("key").toTensor().data_ptr<int32_t>()[5] == 6);

    THROWS(echoed.toTensor(), RELIGHT_BAD_ARGUMENT, "is a tuple, not a tensor")
    THROWS(echoed[6], RELIGHT_BAD_ARGUMENT, "no item 6")
    THROWS(echoed[5].at("lock"), RELIGHT_BAD_ARGUMENT, "no key `lock`")
    THROWS(kept.data_ptr<double>(), RELIGHT_BAD_ARGUMENT, "another type")
    THROWS(kept.item<float>(), RELIGHT_BAD_ARGUMENT, "6 elements")
    THROWS(kept.size(2), RELIGHT_BAD_ARGUMENT, "no dimension 2")
    THROWS(from_blob(x, {2, 3}, {1}), RELIGHT_BAD_ARGUMENT, "strides")
    THROWS(relight::load("absent.so"), RELIGHT_BAD_ARGUMENT, "absent.so")
    THROWS(relight::load("libother.so"), RELIGHT_BAD_ARGUMENT, "not a library that relight has compiled")
}
