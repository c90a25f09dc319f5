#include "backends/cpu/simd/cells.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/cells.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

template <class Part>
HWY_INLINE Vector next_hidden(Cell cell, const CellUnits& units, Part part) {
  const auto input = [&](int i)
                         HWY_ATTR { return part.load(units.inputs + (i * units.gate_step)); };
  const auto sum = [&](int i) HWY_ATTR { return part.load(units.sums + (i * units.gate_step)); };
  const auto gate = [&](int i) HWY_ATTR { return hn::Add(input(i), sum(i)); };
  if (cell == Cell::rnn_tanh) return tanh(gate(0));
  if (cell == Cell::rnn_relu) return at_least(gate(0), all(0));
  if (cell == Cell::lstm) {
    const Vector c =
        hn::MulAdd(sigmoid(gate(1)), part.load(units.c), hn::Mul(sigmoid(gate(0)), tanh(gate(2))));
    part.store(c, units.c);
    return hn::Mul(sigmoid(gate(3)), tanh(c));
  }
  const Vector h = part.load(units.h);
  if (cell == Cell::gru_reset) return hn::Mul(sigmoid(gate(0)), h);
  const Vector candidate =
      tanh(cell == Cell::gru ? hn::MulAdd(sigmoid(gate(0)), sum(2), input(2)) : gate(2));
  return hn::MulAdd(sigmoid(gate(1)), hn::Sub(h, candidate), candidate);
}

HWY_FLATTEN void advance_units(Cell cell, const CellUnits& units) {
  for_each_vector(units.count, [&](auto part) HWY_ATTR {
    part.store(next_hidden(cell, units, part), units.next_h);
  });
}

}  // namespace
}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {

HWY_EXPORT(advance_units);

void advance_cell(Cell cell, const CellUnits& units) {
  HWY_DYNAMIC_DISPATCH(advance_units)(cell, units);
}

}  // namespace plait::cpu::simd
#endif
