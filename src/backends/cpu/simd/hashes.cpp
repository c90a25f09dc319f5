#include "backends/cpu/simd/hashes.hpp"

#include "ops/creation/hash.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/hashes.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

HWY_FLATTEN void fill_hashes(std::uint64_t key, std::int64_t first, void* values, DType dtype,
                             std::int64_t count) {
  if (dtype == DType::float32)
    return fill_with_hashes(key, first, static_cast<float*>(values), count);
  if (dtype == DType::float64)
    return fill_with_hashes(key, first, static_cast<double*>(values), count);
  fill_with_hashes(key, first, static_cast<std::uint64_t*>(values), count);
}

}  // namespace
}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {

HWY_EXPORT(fill_hashes);

void fill_random(std::uint64_t key, std::int64_t first, void* values, DType dtype,
                 std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(fill_hashes)(key, first, values, dtype, count);
}

}  // namespace plait::cpu::simd
#endif
