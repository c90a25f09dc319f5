#pragma once

#include <hwy/targets.h>

#include "checks.hpp"

namespace plait::checks {

/// Runs a test with the kernels of one instruction set that this machine has.
class OnEachInstructionSet : public OnCpu, public testing::WithParamInterface<std::int64_t> {
 public:
  static auto all() {
    std::vector<std::int64_t> sets{HWY_STATIC_TARGET};
    for (const std::int64_t set : {HWY_AVX2, HWY_AVX3}) {
      if ((HWY_SUPPORTED_TARGETS & set) != 0 && set != sets.front()) sets.push_back(set);
    }
    return testing::ValuesIn(sets);
  }
  static std::string name(const testing::TestParamInfo<std::int64_t>& set) {
    return hwy::TargetName(set.param);
  }

#ifndef HWY_COMPILE_ONLY_STATIC
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
#endif
};

}  // namespace plait::checks
