// Runs a Kernel on the CPU without a run-time compiler. Each instruction works on a whole tile of
// two axes, so the cost of interpreting is spread over hundreds of elements, while everything
// between the loads and the store stays in the first-level cache.
#pragma once

#include <span>
#include <vector>

#include "backends/cpu/interpreter/chain.hpp"

namespace plait::cpu {

class Interpreter {
 public:
  static constexpr std::size_t most_accesses = 32;
  static constexpr std::size_t most_instructions = 192;

  explicit Interpreter(Kernel kernel);

  void run(std::span<const Region> buffers) const;
  /// Runs a block of a map over two axes, on the calling thread.
  void run_block(std::span<const Region> buffers, TileSize first, TileSize size) const;

 private:
  class Machine;

  /// A partial sum takes this many terms, and then becomes one term of the next level.
  static constexpr std::int64_t terms_in_a_level = 32;

  /// What is precomputed for an instruction.
  struct Prepared {
    TileFunction function;
    std::size_t arity = 0;
    /// For a reduction, or a store that varies.
    std::vector<int> loop_body;
    /// Its value is computed once per row, and broadcast along the row.
    bool spreads = false;
    /// The access that its value is stored to next, so that it can be computed there directly.
    int direct_store = -1;
    /// Nothing else reads its value, so that access may have any dtype and layout.
    bool is_only_stored = false;
    /// Its value is the same everywhere, so one short row of it serves all tiles.
    bool is_uniform = false;
    /// Where its value lives. In a map, it may reuse the slot of an earlier value that is dead.
    std::size_t slot = 0;
  };

  void prepare(std::size_t i);
  [[nodiscard]] std::int64_t best_capacity() const;
  void choose_axes();
  void choose_tiles();
  void split_reductions();
  void drop_repeated_steps();
  void share_slots();
  void widen_scatter();
  void run_scatter(std::span<const Region> buffers) const;
  [[nodiscard]] std::int64_t tile_count(std::size_t first_axis, std::size_t last_axis) const;

  Kernel kernel_;
  std::vector<Prepared> prepared_;
  std::vector<std::size_t> uniform_;
  /// If set, it runs each tile instead of the interpreter.
  std::optional<Chain> chain_;
  /// The axes that a tile spans, and its size along each axis.
  std::size_t row_axis_ = 0;
  std::size_t column_axis_ = 0;
  /// Both are kept axes, so a reduction adds one tile for each point of its reduced axes.
  bool by_points_ = false;
  Shape tile_;
  /// Rows below this length are copied into a dense register, and not read where they lie.
  std::int64_t short_row_ = 0;
  /// The most elements in a tile.
  std::int64_t capacity_ = tile_capacity;
  /// The number of tiles along each axis, and over all reduced axes.
  Shape tiles_along_;
  std::int64_t reduced_tiles_ = 1;
  /// The levels of partial sums that a long sum needs in addition to its own slot.
  std::size_t sum_levels_ = 0;
  /// The tasks that the reduced axes are cut into, where the kept ones would give too few.
  std::int64_t shares_ = 1;
  /// The size of a float32 scatter's destination, if its sums are accumulated in float64.
  std::int64_t widened_elements_ = 0;
};

}  // namespace plait::cpu
