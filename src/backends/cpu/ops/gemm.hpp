// A batch of matmuls with an epilogue, divided among the threads.
#pragma once

#include "backends/cpu/ops/panels.hpp"

namespace plait::cpu {

struct Gemm {
  /// One of the matmuls. Together their results form one matrix, whose columns are the channels.
  struct Item {
    std::int64_t a_offset = 0;
    std::int64_t b_matrix = 0;
    std::int64_t first_row = 0;
    std::int64_t first_column = 0;
  };

  Operand a;
  std::vector<std::int64_t> row_offsets;
  std::vector<std::int64_t> depth_offsets;
  /// From read_panels().
  Operand b;
  Panels panels;
  std::vector<Item> items;
  /// See simd::Padding. Both are empty if there is none.
  std::vector<std::uint64_t> outside{};
  std::vector<float> zeros{};
};

/// Emits the matmuls as the claimed node, with all of its epilogue. The result has `order`.
void emit_gemm(Gemm gemm, const Order& order, Lowering& lowering);

}  // namespace plait::cpu
