#include "backends/cpu/interpreter/simd/chain.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/interpreter/simd/chain.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

/// Runs all links on some vectors, which start at `column`. `part` is at 0. The register is the
/// parameter pack `held`, since GCC would keep an array in memory.
template <class Part, class... Vectors>
HWY_INLINE void run_block(std::span<const Link> links, const Stream* streams, std::int64_t row,
                          std::int64_t column, Part part, Vectors... held) {
  const auto set = [&](const auto& value) HWY_ATTR {
    int i = 0;
    ((held = value(held, i++)), ...);
  };
  for (const Link& link : links) {
    const Stream& stream = streams[link.stream];
    float* data =
        stream.data + (row * stream.row_step) + (stream.kind == Stream::Kind::matrix ? column : 0);
    if (stream.offsets != nullptr) data += stream.offsets[row * stream.offset_step];
    const auto bytes = [&] {
      return reinterpret_cast<std::uint8_t*>(stream.data) + (row * stream.row_step) + column;
    };
    const auto in_order = [&](const auto& op) HWY_ATTR {
      if (stream.kind == Stream::Kind::column) {
        set([&, other = all(*data)](Vector x, int) HWY_ATTR { return op(x, other); });
      } else {
        set([&](Vector x, int i) HWY_ATTR { return op(x, part.load(data + (i * lanes))); });
      }
    };
    const auto combine = [&](const auto& op) HWY_ATTR {
      link.is_swapped ? in_order([&](Vector x, Vector y) HWY_ATTR { return op(y, x); })
                      : in_order(op);
    };
    switch (link.code) {
      using enum Link::Code;
      case load:
        in_order([](Vector, Vector y) HWY_ATTR { return y; });
        break;
      case store:
        set([&](Vector x, int i) HWY_ATTR {
          part.store(x, data + (i * lanes));
          return x;
        });
        break;
      case add:
        in_order([](Vector x, Vector y) HWY_ATTR { return hn::Add(x, y); });
        break;
      case subtract:
        combine([](Vector x, Vector y) HWY_ATTR { return hn::Sub(x, y); });
        break;
      case multiply:
        in_order([](Vector x, Vector y) HWY_ATTR { return hn::Mul(x, y); });
        break;
      case divide:
        combine([](Vector x, Vector y) HWY_ATTR { return hn::Div(x, y); });
        break;
      case maximum:
        combine([](Vector x, Vector y) HWY_ATTR { return HWY_NAMESPACE::maximum(x, y); });
        break;
      case minimum:
        combine([](Vector x, Vector y) HWY_ATTR { return HWY_NAMESPACE::minimum(x, y); });
        break;
      case relu_gradient:
        combine([](Vector x, Vector dy) HWY_ATTR { return where_positive(x, dy); });
        break;
      case square:
        set([](Vector x, int) HWY_ATTR { return hn::Mul(x, x); });
        break;
      case sqrt:
        set([](Vector x, int) HWY_ATTR { return hn::Sqrt(x); });
        break;
      case relu:
        set([](Vector x, int) HWY_ATTR { return at_least(x, all(0)); });
        break;
      case round:
        set([](Vector x, int) HWY_ATTR { return hn::Round(x); });
        break;
      case load_bytes:
        set([&](Vector, int i)
                HWY_ATTR { return HWY_NAMESPACE::load_bytes(part, bytes() + (i * lanes)); });
        break;
      case store_bytes:
        set([&](Vector x, int i) HWY_ATTR {
          store_low_bytes(hn::ConvertTo(d_int, hn::IfThenZeroElse(hn::IsNaN(x), x)), part,
                          bytes() + (i * lanes));
          return x;
        });
        break;
    }
  }
}

HWY_FLATTEN void run(std::span<const Link> links, const Stream* streams, std::int64_t rows,
                     std::int64_t columns) {
  const Vector z = all(0);
  for (std::int64_t row = 0; row < rows; ++row) {
    std::int64_t at = 0;
    const auto in_blocks = [&](auto... held) HWY_ATTR {
      constexpr std::int64_t width = sizeof...(held) * lanes;
      static_assert(width <= chain_width);
      for (; at + width <= columns; at += width)
        run_block(links, streams, row, at, Whole{0}, held...);
    };
    in_blocks(z, z, z, z, z, z, z, z);
    in_blocks(z, z, z, z);
    in_blocks(z, z);
    for (; at < columns; at += lanes)
      run_block(links, streams, row, at, Partial{0, std::min(lanes, columns - at)}, z);
  }
}

}  // namespace
}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {

HWY_EXPORT(run);

void run_chain(std::span<const Link> links, const Stream* streams, std::int64_t rows,
               std::int64_t columns) {
  HWY_DYNAMIC_DISPATCH(run)(links, streams, rows, columns);
}

}  // namespace plait::cpu::simd
#endif
