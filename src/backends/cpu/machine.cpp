#include <hwy/targets.h>
#include <unistd.h>

#include "backends/cpu/target.hpp"
#include "core/support/environment.hpp"
#include "core/support/fail.hpp"
#include "core/support/host.hpp"

namespace plait::cpu {

DeviceInfo open_machine() {
  const std::int64_t unwanted = is_switched_on("PLAIT_NO_AVX512") ? HWY_AVX3 | HWY_AVX3_DL : 0;
  const std::int64_t usable = HWY_SUPPORTED_TARGETS & HWY_TARGETS & ~unwanted;
#if HWY_ARCH_X86
  // This comes last, since querying the supported targets enables them all again.
  if (unwanted != 0) {
    hwy::DisableTargets(unwanted);
    // Otherwise the first kernel would make that query, and race with the kernels of other threads.
    hwy::GetChosenTarget().Update(hwy::SupportedTargets());
  }
#endif
  const std::string model = processor_name();
  const std::int64_t best = usable & -usable;
  return {.name = "cpu",
          .description = fmt::format("{} ({})", model.empty() ? "CPU" : model,
                                     best == HWY_AVX3 ? "AVX-512" : hwy::TargetName(best)),
          .memory_bytes = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) *
                          static_cast<std::size_t>(sysconf(_SC_PAGESIZE))};
}

}  // namespace plait::cpu
