// Scans, and the two passes of nonzero().
#include "ops/reduction/scans.hpp"

#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "backends/cpu/launch.hpp"
#include "backends/cpu/threads.hpp"
#include "backends/lines.hpp"
#include "core/tensor/convert.hpp"
#include "ops/indexing/nonzero.hpp"

namespace plait::cpu {
namespace {

/// A longer line is summed in parts of this length, which threads can share.
constexpr std::int64_t scan_part = 1 << 15;
/// The running totals of this many adjacent lines stay in the first cache.
constexpr std::int64_t most_scan_columns = 1024;

/// Calls `body(row, first, count)` for bands of adjacent lines, in a tensor of [outer, length,
/// inner].
template <class Body>
void for_each_band(std::array<std::int64_t, 3> shape, const Body& body) {
  // Threads that share a row of the result must not share its cache lines.
  constexpr std::int64_t fewest_columns = 16;
  const std::int64_t inner = shape[2];
  const std::int64_t share = ceil_div(inner, ceil_div(get_num_threads(), shape[0]));
  const std::int64_t columns =
      std::min({round_up(share, fewest_columns), most_scan_columns, inner});
  const std::int64_t bands = ceil_div(inner, columns);
  parallel_ranges(shape[0] * bands, shape[1] * columns, [&](std::int64_t first, std::int64_t last) {
    for (std::int64_t i = first; i < last; ++i) {
      const std::int64_t column = i % bands * columns;
      body(i / bands, column, std::min(columns, inner - column));
    }
  });
}

template <class T, Reducer Kind>
class Scan {
 public:
  Scan(const Lines& lines, Buffers buffers)
      : x_(reinterpret_cast<const T*>(lines.x.address(buffers))),
        y_(reinterpret_cast<T*>(lines.y.address(buffers))),
        outer_(lines.x.shape[0]),
        length_(lines.x.shape[1]),
        inner_(lines.x.shape[2]),
        strides_(lines.x.layout.strides) {}

  /// How many totals run() needs room for.
  static std::int64_t parts_of(const Shape& shape) {
    return Kind == Reducer::sum && shape[2] == 1 ? ceil_div(shape[1], scan_part) : 1;
  }

  void run(std::int64_t parts, std::byte* scratch) const {
    if (inner_ > 1)
      return for_each_band({outer_, length_, inner_}, std::bind_front(&Scan::scan_band, this));
    if (parts > 1 && 2 * outer_ < get_num_threads()) {
      for (std::int64_t row = 0; row < outer_; ++row)
        share_row(row, {reinterpret_cast<Total*>(scratch), static_cast<std::size_t>(parts)});
      return;
    }
    parallel_ranges(outer_, 2 * length_, [&](std::int64_t first, std::int64_t last) {
      for (std::int64_t row = first; row < last; ++row) {
        if (parts == 1) {
          scan_row(row, {0, length_}, std::identity());
          continue;
        }
        // The same sums as in share_row(), so that the number of threads changes no result.
        Total start = -Total{0};
        for (std::int64_t part = 0; part < parts; ++part) start += sum_part(row, part, start);
      }
    });
  }

 private:
  static constexpr bool is_arithmetic = Kind == Reducer::sum || Kind == Reducer::prod;
  /// Integers wrap around.
  using Total =
      std::conditional_t<is_arithmetic,
                         std::conditional_t<std::is_integral_v<T>, std::uint64_t, double>, T>;

  /// On a tie the later element is kept.
  static Total combine(Total earlier, Total later) {
    if constexpr (Kind == Reducer::sum) return earlier + later;
    if constexpr (Kind == Reducer::prod) return earlier * later;
    const bool stays = Kind == Reducer::max ? earlier > later : earlier < later;
    return stays || std::isnan(earlier) ? earlier : later;
  }

  /// Stores `finish` of each running total of a range of a row, and returns the last total.
  template <class Finish>
  Total scan_row(std::int64_t row, Range range, const Finish& finish) const {
    const std::int64_t step = strides_[1];
    const T* const from = x_ + (row * strides_[0]);
    T* const to = y_ + (row * length_);
    Total total = from[range.first * step];
    to[range.first] = static_cast<T>(finish(total));
    for (std::int64_t i = range.first + 1; i < range.last; ++i) {
      total = combine(total, from[i * step]);
      to[i] = static_cast<T>(finish(total));
    }
    return total;
  }

  [[nodiscard]] Range range_of(std::int64_t part) const {
    return {part * scan_part, std::min((part + 1) * scan_part, length_)};
  }

  Total sum_part(std::int64_t row, std::int64_t part, Total start) const {
    return scan_row(row, range_of(part), [start](Total total) { return start + total; });
  }

  void share_row(std::int64_t row, std::span<Total> starts) const {
    parallel_for(std::ssize(starts), [&](std::int64_t part) {
      const Range range = range_of(part);
      Total total = -Total{0};
      for (std::int64_t i = range.first; i < range.last; ++i)
        total += x_[(row * strides_[0]) + (i * strides_[1])];
      starts[part] = total;
    });
    Total next = -Total{0};
    for (Total& start : starts) next += std::exchange(start, next);
    parallel_for(std::ssize(starts), [&](std::int64_t part) { sum_part(row, part, starts[part]); });
  }

  void scan_band(std::int64_t row, std::int64_t first, std::int64_t columns) const {
    const T* from = x_ + (row * strides_[0]) + (first * strides_[2]);
    T* to = y_ + (row * length_ * inner_) + first;
    const std::int64_t step = strides_[2];
    std::array<Total, most_scan_columns> totals;
    for (std::int64_t j = 0; j < columns; ++j) totals[j] = to[j] = from[j * step];
    for (std::int64_t i = 1; i < length_; ++i) {
      from += strides_[1];
      to += inner_;
      for (std::int64_t j = 0; j < columns; ++j) {
        totals[j] = combine(totals[j], from[j * step]);
        to[j] = static_cast<T>(totals[j]);
      }
    }
  }

  const T* x_;
  T* y_;
  std::int64_t outer_;
  std::int64_t length_;
  std::int64_t inner_;
  const Strides& strides_;
};

template <class T, Reducer Kind>
void emit_scan(const Call& call, Lowering& lowering) {
  const Lines lines = lines_in_place(call, lowering, dtype_of<T>, dtype_of<T>);
  const std::int64_t parts = Scan<T, Kind>::parts_of(lines.x.shape);
  const Operand totals = lowering.scratch({parts}, DType::int64);
  const auto run = [=](Buffers buffers) {
    Scan<T, Kind>(lines, buffers).run(parts, totals.address(buffers));
  };
  lowering.emit(launch(run), {lines.x}, {totals, lines.y});
}

template <class T>
void emit_linear_scan(const Call& call, Lowering& lowering) {
  const Lines lines = lines_in_place(call, lowering, dtype_of<T>, dtype_of<T>);
  const auto run = [lines](Buffers buffers) {
    const std::int64_t length = lines.x.shape[1];
    const std::int64_t inner = lines.x.shape[2];
    const auto* const terms = reinterpret_cast<const T*>(lines.x.address(buffers));
    const auto* const factors = reinterpret_cast<const T*>(lines.factors.address(buffers));
    auto* const y = reinterpret_cast<T*>(lines.y.address(buffers));
    const auto advance = [=](double& total, std::int64_t at) {
      total = factors[at] == 0 ? terms[at] : (total * factors[at]) + terms[at];
      y[at] = static_cast<T>(total);
    };
    for_each_band({lines.x.shape[0], length, inner}, [&](auto row, auto first, auto columns) {
      const std::int64_t start = (row * length * inner) + first;
      if (inner == 1) {
        double total = y[start] = terms[start];
        for (std::int64_t i = 1; i < length; ++i) advance(total, start + i);
        return;
      }
      std::array<double, most_scan_columns> totals;
      for (std::int64_t j = 0; j < columns; ++j) totals[j] = y[start + j] = terms[start + j];
      for (std::int64_t i = 1; i < length; ++i) {
        for (std::int64_t j = 0; j < columns; ++j) advance(totals[j], start + (i * inner) + j);
      }
    });
  };
  lowering.emit(launch(run), {lines.x, lines.factors}, {lines.y});
}

template <class T>
void emit_scan(const Call& call, Lowering& lowering) {
  if constexpr (std::is_floating_point_v<T>) {
    if (is_op(call.output(), linear_scan_op)) return emit_linear_scan<T>(call, lowering);
  }
  // In the order of Reducer.
  static constexpr std::array kinds{emit_scan<T, Reducer::sum>, emit_scan<T, Reducer::prod>,
                                    emit_scan<T, Reducer::max>, emit_scan<T, Reducer::min>};
  kinds[static_cast<std::size_t>(reducer_of_scan(call))](call, lowering);
}

/// Calls `body(tile, flags)` for each tile of a dense mask.
template <class Body>
void for_each_tile(const Operand& mask, Buffers buffers, std::int64_t cost, const Body& body) {
  const std::int64_t size = element_count(mask.shape);
  const auto* const flags = reinterpret_cast<const std::uint8_t*>(mask.address(buffers));
  parallel_ranges(ceil_div(size, mask_tile), cost, [&](std::int64_t first, std::int64_t last) {
    for (std::int64_t tile = first; tile < last; ++tile) {
      const std::int64_t start = tile * mask_tile;
      body(tile, std::span(flags + start, std::min(mask_tile, size - start)));
    }
  });
}

/// Writes the position of each true flag to `places`, without a branch on single flags.
std::int64_t find_places(std::span<const std::uint8_t> flags, std::uint16_t* places) {
  constexpr std::size_t group = 16;
  std::int64_t count = 0;
  const auto take = [&](std::size_t i) {
    places[count] = static_cast<std::uint16_t>(i);
    count += flags[i] != 0 ? 1 : 0;
  };
  std::size_t first = 0;
  for (; first + group <= flags.size(); first += group) {
    std::array<std::uint64_t, 2> words;
    std::memcpy(words.data(), &flags[first], group);
    if ((words[0] | words[1]) == 0) continue;
    for (std::size_t i = 0; i < group; ++i) take(first + i);
  }
  for (; first < flags.size(); ++first) take(first);
  return count;
}

/// Writes the coordinate of each of a tile's places along an axis. It divides only when a
/// place lies past `end`.
void write_coordinates(std::span<const std::uint16_t> places, std::int64_t start,
                       std::int64_t stride, std::int64_t size, std::int64_t* coordinates) {
  std::int64_t coordinate = 0;
  // Where that coordinate ends; or, along the last axis, where the row ends.
  std::int64_t end = 0;
  for (const std::uint16_t place : places) {
    const std::int64_t at = start + place;
    if (at >= end) {
      coordinate = at / stride % size;
      end = stride == 1 ? at - coordinate + size : at - (at % stride) + stride;
    }
    *coordinates++ = stride == 1 ? at - end + size : coordinate;
  }
}

}  // namespace

void lower_scan(const Call& call, Lowering& lowering) {
  const DType dtype = call.output().dtype();
  if (dtype == DType::float64) return emit_scan<double>(call, lowering);
  if (is_floating(dtype)) return emit_scan<float>(call, lowering);
  if (dtype == DType::uint64) return emit_scan<std::uint64_t>(call, lowering);
  emit_scan<std::int64_t>(call, lowering);
}

void lower_count_true(const Call& call, Lowering& lowering) {
  const Operand mask = lowering.read(call.input(0), DType::bool_, row_major(call.input(0).ndim()));
  const Operand y = lowering.write(call.output(), DType::int64, row_major(1));
  const auto run = [=](Buffers buffers) {
    auto* const counts = reinterpret_cast<std::int64_t*>(y.address(buffers));
    for_each_tile(mask, buffers, mask_tile / sizeof(float), [&](std::int64_t tile, auto flags) {
      std::uint16_t count = 0;
      for (const std::uint8_t flag : flags) count += flag != 0 ? 1 : 0;
      counts[tile] = count;
    });
    std::inclusive_scan(counts, counts + y.shape[0], counts);
  };
  lowering.emit(launch(run), {mask}, {y});
}

void lower_locate_true(const Call& call, Lowering& lowering) {
  const Operand mask = lowering.read(call.input(0), DType::bool_, row_major(call.input(0).ndim()));
  const Operand counts = lowering.read(call.input(1), DType::int64, row_major(1));
  const Operand y = lowering.write(call.output(), DType::int64, row_major(2));
  const auto run = [=](Buffers buffers) {
    const auto* const ends = reinterpret_cast<const std::int64_t*>(counts.address(buffers));
    auto* const table = reinterpret_cast<std::int64_t*>(y.address(buffers));
    for_each_tile(mask, buffers, mask_tile, [&](std::int64_t tile, auto flags) {
      const std::int64_t first = tile > 0 ? ends[tile - 1] : 0;
      if (first == ends[tile]) return;
      std::array<std::uint16_t, mask_tile> places;
      // Another thread may have changed a borrowed mask since it was counted.
      const std::span found(places.data(),
                            std::min(find_places(flags, places.data()), ends[tile] - first));
      for (std::size_t axis = 0; axis < mask.shape.size(); ++axis)
        write_coordinates(found, tile * mask_tile, mask.layout.strides[axis], mask.shape[axis],
                          table + (axis * y.shape[1]) + first);
    });
  };
  lowering.emit(launch(run), {mask, counts}, {y});
}

}  // namespace plait::cpu
