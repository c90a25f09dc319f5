// plait bench: measures cold start, latency, throughput and memory.
#include <algorithm>
#include <chrono>
#include <fstream>
#include <future>

#include "commands.hpp"
#include "plait/autograd.hpp"
#include "report.hpp"

namespace plait::cli {
namespace {

/// A Plan is autotuned and captured only on a repeated call, and clock speeds take time to ramp up.
constexpr int warmup_runs = 3;
constexpr double warmup_ms = 200;
/// Without --runs: enough calls for a median, and enough time to average out brief noise.
constexpr int min_runs = 10;
constexpr double min_total_ms = 1000;

class Stopwatch {
 public:
  [[nodiscard]] double milliseconds() const {
    return std::chrono::duration<double, std::milli>(Clock::now() - start_).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

/// The milliseconds of each call. Makes at least `runs` calls, and runs for at least `total_ms`.
std::vector<double> time_calls(const Model& model, const Tensors& inputs, int runs,
                               double total_ms = 0) {
  const NoGrad inference;
  std::vector<double> times;
  for (const Stopwatch total; std::ssize(times) < runs || total.milliseconds() < total_ms;) {
    const Stopwatch call;
    const Tensors outputs = model.call(inputs);
    model.device().synchronize();
    times.push_back(call.milliseconds());
  }
  return times;
}

struct Timings {
  /// The latencies of all callers, sorted.
  std::vector<double> times;
  double calls_per_second = 0;
};

/// Runs `callers` threads, each of which calls the model back to back.
Timings time_callers(const Model& model, const Tensors& inputs, int callers, int runs,
                     double total_ms) {
  const auto call_often = [&] { return time_calls(model, inputs, runs, total_ms); };
  const Stopwatch total;
  std::vector<std::future<std::vector<double>>> others;
  for (int i = 1; i < callers; ++i) others.push_back(std::async(std::launch::async, call_often));
  std::vector<double> times = call_often();
  for (auto& other : others) std::ranges::copy(other.get(), std::back_inserter(times));
  const double calls_per_second = 1e3 * static_cast<double>(times.size()) / total.milliseconds();
  std::ranges::sort(times);
  return {std::move(times), calls_per_second};
}

double percentile(const std::vector<double>& sorted, std::size_t percent) {
  return sorted[sorted.size() * percent / 100];
}

/// Reads /proc, because getrusage() would include the parent process's peak.
std::size_t peak_resident_bytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmHWM:";) {
  }
  std::size_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
}

}  // namespace

void bench(const Arguments& arguments) {
  // Guards against overwriting a model file that was passed to --profile by mistake.
  if (!arguments.profile.empty() && suffix_of(arguments.profile) != ".json") {
    fail("cannot write {}: a trace's name must end in .json", arguments.profile);
  }
  const NoGrad inference;
  const Stopwatch loading;
  const Model model = load_model(arguments);
  const double load_ms = loading.milliseconds();
  const Inputs inputs = read_or_draw_inputs(model, arguments);
  const Tensors values = values_of(inputs, model);
  const double first_ms = time_calls(model, values, 1).front();

  const int callers = arguments.concurrency;
  time_callers(model, values, callers, warmup_runs, warmup_ms);
  const auto [times, calls_per_second] = time_callers(
      model, values, callers, arguments.runs.value_or(min_runs), arguments.runs ? 0 : min_total_ms);
  const std::size_t peak_bytes = peak_resident_bytes();
  const PlanInfo plan = model.explain(values);

  Report report(model, arguments);
  report.add_inputs(inputs);
  report["runs"] = times.size();
  report["concurrency"] = callers;
  report["calls_per_second"] = calls_per_second;
  report["launches"] = plan.launches.size();
  report["latency_ms"] = {{"median", percentile(times, 50)},
                          {"min", times.front()},
                          {"p90", percentile(times, 90)},
                          {"p99", percentile(times, 99)},
                          {"max", times.back()}};
  report["cold_start_ms"] = {
      {"total", load_ms + first_ms}, {"load", load_ms}, {"first_call", first_ms}};
  report["memory_bytes"] = {
      {"peak_resident", peak_bytes}, {"weights", plan.weight_bytes}, {"arena", plan.arena_bytes}};
  report.add_section(
      "", {{"Latency", fmt::format("{:.3f} ms", percentile(times, 50)),
            fmt::format("median of {} calls of {} launches; min {:.3f}, p90 {:.3f}, p99 {:.3f}",
                        times.size(), plan.launches.size(), times.front(), percentile(times, 90),
                        percentile(times, 99))},
           {"Throughput", fmt::format("{:.1f} /s", calls_per_second),
            fmt::format("calls, {} at a time", callers)},
           {"Cold start", fmt::format("{:.1f} ms", load_ms + first_ms),
            fmt::format("{:.1f} to load, {:.1f} for the first call", load_ms, first_ms)},
           {"Memory", format_bytes(peak_bytes),
            fmt::format("peak of the process; the plan has {} of weights and an arena of {}",
                        format_bytes(plan.weight_bytes), format_bytes(plan.arena_bytes))}});
  if (!arguments.profile.empty()) {
    model.profile(values).save_trace(arguments.profile);
    report.add_section("Profile saved to " + arguments.profile, {});
  }
  report.print(arguments);
}

}  // namespace plait::cli
