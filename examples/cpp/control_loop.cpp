// Balances a pendulum upright in a wind, with a policy that is chosen when the program runs.
//
//     python make_library.py
//     c++ -std=c++17 control_loop.cpp -I. -ldl -o control_loop
//     ./control_loop libpolicy.so [GAIN]
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>

#include "relight.hpp"

int main(int argc, char **argv) try {
    relight::Module policy = relight::load(argc > 1 ? argv[1] : "libpolicy.so");
    if (argc > 2) policy.setattr("gain", std::stod(argv[2]));
    const double step = policy.attr("step").toDouble(), gravity = 9.81;

    // The tensor borrows `observed`, so it is made once.
    float observed = 0;
    const relight::Tensor observation = relight::from_blob(&observed, {1});
    std::vector<double> latencies;

    // The starting angle in radians, and the wind's torque.
    for (const auto &[start, wind] : {std::pair(0.3, 0.0), {-0.2, 3.0}, {0.1, -5.0}}) {
        // Each episode starts from the policy's first state, with the gain that was set.
        relight::Module pilot = policy.clone();
        double angle = start, speed = 0, effort = 0, torque = 0;
        for (int count = 0; count < 1000; count++) {
            observed = static_cast<float>(angle);
            const auto before = std::chrono::steady_clock::now();
            // `pilot.forward({observation})` would do too, but it allocates a copy of the result.
            torque = pilot.run_borrowed("forward", {observation}).toTensor().item<float>();
            latencies.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - before).count());
            speed += (gravity * std::sin(angle) + torque + wind) * step;
            angle += speed * step;
            effort += std::abs(torque) * step;
        }
        std::printf("from %+.1f rad in a wind of %+.1f: angle %+.4f, torque %+.3f, effort %.3f\n",
                    start, wind, angle, torque, effort);
    }
    std::sort(latencies.begin(), latencies.end());
    std::printf("a step takes %.2f us, and the slowest took %.0f us\n",
                1e6 * latencies[latencies.size() / 2], 1e6 * latencies.back());
} catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
