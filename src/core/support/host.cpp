#include "core/support/host.hpp"

#include <sched.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <fstream>
#include <thread>

#include "core/support/environment.hpp"
#include "core/support/fail.hpp"
#include "core/tensor/layout.hpp"

namespace plait {
namespace {

/// What follows `prefix` on the first line of a file that starts with it.
std::string field_of(const char* path, std::string_view prefix) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(prefix)) return line.substr(prefix.size());
  }
  return {};
}

/// The tightest CPU quota of this process's cgroup and its ancestors, in cores.
std::int64_t cores_in_quota() {
  const std::filesystem::path root = "/sys/fs/cgroup";
  std::int64_t cores = most_threads;
  std::int64_t quota = 0;
  std::int64_t period = 0;
  const auto limit = [&](bool was_read) {
    if (was_read && quota > 0 && period > 0) cores = std::min(cores, ceil_div(quota, period));
  };
  limit(std::ifstream(root / "cpu/cpu.cfs_quota_us") >> quota &&
        std::ifstream(root / "cpu/cpu.cfs_period_us") >> period);
  for (std::filesystem::path group = field_of("/proc/self/cgroup", "0::/");;
       group = group.parent_path()) {
    limit(static_cast<bool>(std::ifstream(root / group / "cpu.max") >> quota >> period));
    if (group.empty()) return cores;
  }
}

int usable_cores() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::max(static_cast<int>(std::thread::hardware_concurrency()), 1);
}

}  // namespace

int default_threads() {
  const std::string_view text = environment("PLAIT_NUM_THREADS");
  if (text.empty())
    return static_cast<int>(std::min<std::int64_t>(usable_cores(), cores_in_quota()));
  int count = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), count).ptr !=
          text.data() + text.size() ||
      count < 1 || count > most_threads) {
    fail("PLAIT_NUM_THREADS must be a number from 1 to {}, not \"{}\"", most_threads, text);
  }
  return count;
}

std::string processor_name() { return field_of("/proc/cpuinfo", "model name\t: "); }

}  // namespace plait
