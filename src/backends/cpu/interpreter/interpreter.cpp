#include "backends/cpu/interpreter/interpreter.hpp"

#include <algorithm>
#include <array>

#include "backends/cpu/memory.hpp"
#include "backends/cpu/threads.hpp"
#include "core/tensor/convert.hpp"
#include "ops/records.hpp"

namespace plait::cpu {

using Kind = Instruction::Kind;
using Schedule = Kernel::Schedule;

/// From this length, folding each row of each tile is quicker than adding up whole tiles.
constexpr std::int64_t long_row = 256;

/// The registers of one thread.
class Interpreter::Machine {
 public:
  Machine(const Interpreter& program, std::span<const Region> buffers)
      : program_(program),
        kernel_(program.kernel_),
        slot_bytes_(program.chain_ ? 0 : (program.capacity_ * sizeof(double)) + slot_gap),
        slots_(own_slots()) {
    for (std::size_t i = 0; i < kernel_.accesses.size(); ++i) {
      const Access& access = kernel_.accesses[i];
      origins_[i] = advanced(buffers[access.buffer].address(), access.dtype, access.offset);
      repeated_rows_[i] = {};
    }
    start_ = {{program.tile_[program.row_axis_], program.tile_[program.column_axis_]},
              program.row_axis_,
              program.column_axis_,
              {}};
    Place vector = start_;
    vector.size = {1, simd::uniform_length};
    for (const std::size_t i : program.uniform_) {
      execute(i, vector, false);
      values_[i].row_step = values_[i].column_step = 0;
    }
  }

  /// Runs the kernel on tile `index` of the kept axes.
  void run_tile(std::int64_t index) {
    const Place place = advance(start_, index, 0, kernel_.kept_axes);
    if (kernel_.schedule == Schedule::map) return run_map(place);
    // Values that do not vary along the reduced axes exist once per row of the kernel. Together
    // they form one row of a tile, or the whole tile if it spans no reduced axis.
    Place line = advance(place, 0, 0, 0);
    if (!program_.by_points_) {
      line.size = {1, by_rows() ? place.size.rows : place.size.columns};
      line.column_axis = kernel_.kept_axes - 1;
    }
    for (std::size_t i = 0; i < kernel_.code.size(); ++i) {
      const Instruction& instruction = kernel_.code[i];
      if (program_.prepared_[i].is_uniform) continue;
      if (instruction.kind == Kind::reduce) {
        reduce(i, place, line);
      } else if (!instruction.varies) {
        execute(i, line, false);
      } else if (instruction.kind == Kind::store) {
        in_shares([&](Machine& machine, Range tiles, std::int64_t /*share*/) {
          machine.along_rows(i, place, tiles,
                             [&](const Place& part) { machine.execute(i, part, true); });
        });
      }
      if (program_.prepared_[i].spreads) spread(i, place);
    }
  }

  /// Makes an access start at `origin`.
  void redirect(int access, std::byte* origin) { origins_[access] = origin; }

  void run_block(TileSize first, TileSize size) {
    Place place = start_;
    place.size = size;
    shift(place, place.row_axis, first.rows);
    shift(place, place.column_axis, first.columns);
    run_map(place);
  }

 private:
  /// It keeps the registers out of each other's cache sets.
  static constexpr std::size_t slot_gap = 320;

  /// A tensor's 64, and the two that a kernel may add.
  static constexpr std::size_t most_axes = 66;

  /// A tile of the index space.
  struct Place {
    TileSize size;
    std::size_t row_axis;
    std::size_t column_axis;
    /// For each access, in elements.
    std::array<std::int64_t, most_accesses> offsets;
  };

  struct RepeatedRow {
    const std::byte* source;
    std::int64_t rows;
    std::int64_t columns;
    bool operator==(const RepeatedRow&) const = default;
  };

  /// The instructions' slots, then one for the shares of a reduction, then those of its levels.
  [[nodiscard]] std::byte* own_slots() const {
    return thread_registers(((2 * kernel_.code.size()) + program_.sum_levels_ + 2) * slot_bytes_);
  }
  [[nodiscard]] std::byte* spare_slot(std::size_t k) const {
    return slots_ + (((2 * kernel_.code.size()) + k) * slot_bytes_);
  }

  [[nodiscard]] bool by_rows() const { return kernel_.schedule == Schedule::rows; }

  void shift(Place& place, std::size_t axis, std::int64_t distance) const {
    for (std::size_t i = 0; i < kernel_.accesses.size(); ++i)
      place.offsets[i] += distance * kernel_.accesses[i].strides[axis];
  }

  /// Tile `index` of some axes, counted from `from`. Each offset in use is written just once, since
  /// adding to what a memcpy() has written stalls the processor.
  [[nodiscard]] Place advance(const Place& from, std::int64_t index, std::size_t first_axis,
                              std::size_t last_axis) const {
    Place place;
    place.size = {from.size.rows, from.size.columns};
    place.row_axis = from.row_axis;
    place.column_axis = from.column_axis;
    std::array<std::int64_t, most_axes> positions;
    for (std::size_t axis = last_axis; axis-- > first_axis;) {
      const std::int64_t step = program_.tile_[axis];
      const std::int64_t count = program_.tiles_along_[axis];
      const std::int64_t rest = index < count ? 0 : (count == 1 ? index : index / count);
      positions[axis] = (index - (rest * count)) * step;
      index = rest;
      const std::int64_t size = std::min(step, kernel_.extent[axis] - positions[axis]);
      if (axis == place.row_axis) place.size.rows = size;
      if (axis == place.column_axis) place.size.columns = size;
    }
    for (std::size_t i = 0; i < kernel_.accesses.size(); ++i) {
      std::int64_t offset = from.offsets[i];
      for (std::size_t axis = first_axis; axis < last_axis; ++axis)
        offset += positions[axis] * kernel_.accesses[i].strides[axis];
      place.offsets[i] = offset;
    }
    return place;
  }

  [[nodiscard]] Tile memory(int index, const Place& place) const {
    const Access& access = kernel_.accesses[index];
    return {advanced(origins_[index], access.dtype, place.offsets[index]), access.dtype,
            access.strides[place.row_axis], access.strides[place.column_axis]};
  }

  /// Each instruction has two slots: one for its value, and one to accumulate or broadcast it in.
  [[nodiscard]] Tile slot(std::size_t i, std::int64_t row_step, bool second = false) const {
    return {slots_ + (((2 * program_.prepared_[i].slot) + (second ? 1 : 0)) * slot_bytes_),
            register_dtype(kernel_.code[i].dtype), row_step, 1};
  }

  [[nodiscard]] const Tile& operand(int i, bool in_loop) const {
    return in_loop && program_.prepared_[i].spreads ? spread_[i] : values_[i];
  }

  static void fill(const Tile& tile, Scalar value, std::int64_t count) {
    store_scalar(value, tile.data, tile.dtype);
    move_tile({tile.data, tile.dtype, 0, 0}, tile, {1, count});
  }

  /// move_tile() into a register, which needs only the start of a row that is one number.
  static void load(const Tile& source, Tile& result, TileSize size) {
    if (source.column_step != 0 || size.columns <= simd::uniform_length)
      return move_tile(source, result, size);
    result.row_step = size.columns = simd::uniform_length;
    move_tile(source, result, size);
    result.column_step = 0;
  }

  /// Whether the rows are so short, and so far apart, that ops are quicker on a dense copy.
  [[nodiscard]] bool has_short_rows(int access, const Place& place) const {
    const auto [rows, columns] = place.size;
    return columns < program_.short_row_ && rows > 1 &&
           kernel_.accesses[access].strides[place.row_axis] != columns;
  }

  /// Whether the slot of the load `i` still holds this tile, which repeats one row. If the tile has
  /// that form, the next call expects the slot to hold it.
  bool holds_repeated_row(std::size_t i, const Place& place) {
    const int access = kernel_.code[i].access;
    const Tile tile = memory(access, place);
    if (kernel_.schedule != Schedule::map || tile.row_step != 0 || tile.column_step == 0)
      return false;
    const RepeatedRow row{tile.data, place.size.rows, place.size.columns};
    return std::exchange(repeated_rows_[access], row) == row;
  }

  void run_map(const Place& place) {
    if (program_.chain_) {
      std::array<Tile, most_accesses> tiles;
      for (int i = 0; i < std::ssize(kernel_.accesses); ++i) tiles[i] = memory(i, place);
      return program_.chain_->run({tiles.data(), kernel_.accesses.size()}, place.size);
    }
    for (std::size_t i = 0; i < kernel_.code.size(); ++i) {
      if (!program_.prepared_[i].is_uniform) execute(i, place, false);
    }
  }

  void execute(std::size_t i, const Place& place, bool in_loop) {
    const Instruction& instruction = kernel_.code[i];
    const Prepared& prepared = program_.prepared_[i];
    std::array<const Tile*, 3> operands;
    for (std::size_t k = 0; k < prepared.arity; ++k)
      operands[k] = &operand(instruction.operands[k], in_loop);
    Tile& result = values_[i] = slot(i, place.size.columns);
    // Memory that already has a register's dtype and layout is used as the register, with no copy.
    const auto aliases = [&](int access) {
      const Tile tile = memory(access, place);
      const bool fits = tile.dtype == result.dtype && tile.column_step == 1;
      if (fits) result = tile;
      return fits;
    };
    // A move can write any layout, and any dtype that the value is not rounded to on the way.
    const auto aim = [&] {
      if (prepared.direct_store < 0 || aliases(prepared.direct_store)) return;
      const Tile tile = memory(prepared.direct_store, place);
      if (prepared.is_only_stored && tile.dtype == instruction.dtype) result = tile;
    };

    switch (instruction.kind) {
      case Kind::constant:
        result.row_step = 0;
        fill(result, instruction.value, place.size.columns);
        break;
      case Kind::load:
        if (!has_short_rows(instruction.access, place) && aliases(instruction.access)) break;
        aim();
        if (prepared.direct_store >= 0) {
          move_tile(memory(instruction.access, place), result, place.size);
        } else if (!holds_repeated_row(i, place)) {
          load(memory(instruction.access, place), result, place.size);
        }
        break;
      case Kind::gather:
        aim();
        gather_tile(memory(instruction.access, place), memory(instruction.index.access, place),
                    instruction.index, result, place.size);
        break;
      case Kind::scalar:
        if (prepared.direct_store >= 0) aliases(prepared.direct_store);
        prepared.function({operands.data(), prepared.arity}, result, place.size);
        break;
      case Kind::cast:
        aim();
        cast_tile(*operands[0], instruction.dtype, result, place.size);
        break;
      case Kind::store:
        result = memory(instruction.access, place);
        if (result.data != operands[0]->data) move_tile(*operands[0], result, place.size);
        break;
      case Kind::scatter:
        scatter_tile(*operands[0], memory(instruction.index.access, place), instruction.index,
                     memory(instruction.access, place), place.size);
        break;
      case Kind::put:
      case Kind::reduce:
        break;
    }
  }

  /// Calls `body(machine, tiles, share)` for each share of the tiles of the reduced axes. The
  /// machines of other threads read this one's values that do not vary.
  template <class Body>
  void in_shares(const Body& body) {
    const std::int64_t count = program_.reduced_tiles_;
    if (program_.shares_ == 1) return body(*this, Range{0, count}, 0);
    parallel_for(program_.shares_, [&](std::int64_t share) {
      Machine machine = *this;
      machine.slots_ = own_slots();
      body(machine, part_of(count, share, program_.shares_), share);
    });
  }

  /// For some tiles of the reduced axes: computes what instruction `i` needs, and calls `finish`.
  template <class Finish>
  void along_rows(std::size_t i, const Place& place, Range tiles, const Finish& finish) {
    for (std::int64_t index = tiles.first; index < tiles.last; ++index) {
      const Place part = advance(place, index, kernel_.kept_axes, kernel_.extent.size());
      for (const int step : program_.prepared_[i].loop_body) execute(step, part, true);
      finish(part);
    }
  }

  void reduce(std::size_t i, const Place& place, const Place& line) {
    const Tile result = values_[i] = slot(i, line.size.columns);
    const TileSize size{program_.shares_, line.size.columns};
    const Tile shares =
        size.rows == 1 ? result : Tile{spare_slot(0), result.dtype, size.columns, 1};
    in_shares([&](Machine& machine, Range tiles, std::int64_t share) {
      machine.accumulate(i, place, tiles, shares.at(share, 0));
    });
    if (size.rows > 1) collapse(i, shares, size, false, result);
  }

  /// Accumulates tile by tile, in several levels for a long sum, and within the tiles. So the error
  /// of a sum grows only with the logarithm of its length.
  void accumulate(std::size_t i, const Place& place, Range tiles, const Tile& line) {
    const Instruction& instruction = kernel_.code[i];
    const TileFunction& combine = program_.prepared_[i].function;
    const Tile& term = operand(instruction.operands[0], true);
    const Tile second = slot(i, place.size.columns, true);
    const bool folds = by_rows() && combine.can_fold() && program_.reduced_tiles_ > 0 &&
                       (tiles.size() == 1 || place.size.columns >= long_row);
    const auto fold = [&](const Tile& results, TileSize size) {
      if (term.column_step == 0) move_tile(term, second, size);
      combine.fold(term.column_step == 0 ? second : term, results, size);
    };
    if (folds && tiles.size() == 1)
      return along_rows(i, place, tiles, [&](const Place& part) { fold(line, part.size); });

    const TileSize size = folds ? TileSize{1, place.size.rows} : place.size;
    const std::size_t top =
        instruction.op == &add_op && is_floating(instruction.dtype) ? program_.sum_levels_ : 0;
    const auto level = [&](std::size_t k) {
      return Tile{spare_slot(k + 1), second.dtype, size.columns, 1};
    };
    const auto clear = [&](std::size_t k) {
      fill(level(k), instruction.value, size.rows * size.columns);
    };
    for (std::size_t k = 0; k <= top; ++k) clear(k);
    std::int64_t terms = 0;
    along_rows(i, place, tiles, [&](const Place& part) {
      if (folds) fold(line, part.size);
      combine(level(0), folds ? line : term, folds ? size : part.size);
      std::int64_t count = ++terms;
      for (std::size_t k = 0; k < top && count % terms_in_a_level == 0; ++k) {
        combine(level(k + 1), level(k), size);
        clear(k);
        count /= terms_in_a_level;
      }
    });
    for (std::size_t k = 1; k <= top; ++k) combine(level(0), level(k), size);
    if (program_.by_points_) return move_tile(level(0), line, size);
    collapse(i, level(0), size, by_rows() && !folds, line);
  }

  /// Reduces each row of `totals`, or else each column, to an element of `line`.
  void collapse(std::size_t i, const Tile& totals, TileSize size, bool each_row, const Tile& line) {
    const TileFunction& combine = program_.prepared_[i].function;
    if (each_row && combine.can_fold()) return combine.fold(totals, line, size);
    for (std::int64_t left = each_row ? size.columns : size.rows; left > 1; left -= left / 2) {
      const std::int64_t half = left / 2;
      if (each_row) {
        combine(totals, totals.at(0, left - half), {size.rows, half});
      } else {
        combine(totals, totals.at(left - half, 0), {half, size.columns});
      }
    }
    move_tile({totals.data, totals.dtype, 0, each_row ? totals.row_step : 1}, line,
              {1, each_row ? size.rows : size.columns});
  }

  void spread(std::size_t i, const Place& place) {
    const Tile& line = values_[i];
    spread_[i] = by_rows() ? slot(i, place.size.columns, true) : line;
    if (by_rows()) {
      load({line.data, line.dtype, line.column_step, 0}, spread_[i], place.size);
    } else if (!program_.by_points_) {
      spread_[i].row_step = 0;
    }
  }

  const Interpreter& program_;
  const Kernel& kernel_;
  std::size_t slot_bytes_;
  std::byte* slots_;
  /// The first tile.
  Place start_;
  std::array<std::byte*, most_accesses> origins_;
  std::array<RepeatedRow, most_accesses> repeated_rows_;
  std::array<Tile, most_instructions> values_;
  std::array<Tile, most_instructions> spread_;
};

void Interpreter::run(std::span<const Region> buffers) const {
  if (kernel_.code.back().kind == Kind::scatter) return run_scatter(buffers);
  const auto run_tiles = [&](std::int64_t first, std::int64_t last) {
    Machine machine(*this, buffers);
    for (std::int64_t index = first; index < last; ++index) machine.run_tile(index);
  };
  const std::int64_t count = tile_count(0, kernel_.kept_axes);
  if (shares_ > 1) return run_tiles(0, count);
  parallel_ranges(count, tile_[row_axis_] * tile_[column_axis_] * reduced_tiles_, run_tiles);
}

/// Threads divide an axis along which the destination moves. So each sum is made by one thread, and
/// in the same order in every run.
void Interpreter::run_scatter(std::span<const Region> buffers) const {
  const int access = kernel_.code.back().access;
  const Access& destination = kernel_.accesses[access];
  const Tile narrow{
      advanced(buffers[destination.buffer].address(), DType::float32, destination.offset),
      DType::float32, 0, 1};
  Tile wide{nullptr, DType::float64, 0, 1};
  if (widened_elements_ > 0) {
    wide.data = reinterpret_cast<std::byte*>(thread_floats(2 * widened_elements_));
    move_tile(narrow, wide, {1, widened_elements_});
  }
  const std::size_t rank = kernel_.extent.size();
  std::size_t axis = 0;
  while (axis < rank && (destination.strides[axis] == 0 || tiles_along_[axis] == 1)) ++axis;
  const std::int64_t outer = tile_count(0, axis);
  const std::int64_t parts = axis < rank ? tiles_along_[axis] : 1;
  const std::int64_t inner = tile_count(axis + 1, rank);
  parallel_ranges(parts, kernel_.row_count() / parts, [&](std::int64_t first, std::int64_t last) {
    Machine machine(*this, buffers);
    if (widened_elements_ > 0) machine.redirect(access, wide.data);
    for (std::int64_t i = 0; i < outer; ++i) {
      for (std::int64_t j = first * inner; j < last * inner; ++j)
        machine.run_tile((i * parts * inner) + j);
    }
  });
  if (widened_elements_ > 0) move_tile(wide, narrow, {1, widened_elements_});
}

void Interpreter::run_block(std::span<const Region> buffers, TileSize first, TileSize size) const {
  Machine machine(*this, buffers);
  for (std::int64_t column = 0; column < size.columns; column += tile_capacity) {
    const std::int64_t columns = std::min(tile_capacity, size.columns - column);
    const std::int64_t step = tile_capacity / columns;
    for (std::int64_t row = 0; row < size.rows; row += step) {
      machine.run_block({first.rows + row, first.columns + column},
                        {std::min(step, size.rows - row), columns});
    }
  }
}

}  // namespace plait::cpu
