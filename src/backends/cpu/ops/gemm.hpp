// A batch of matmuls with an epilogue, divided among the threads.
#pragma once

#include "backends/cpu/ops/panels.hpp"
#include "ops/convolution/window.hpp"

namespace plait::cpu {

struct Gemm {
  /// One of the matmuls. Together their results form one matrix, whose columns are the channels.
  struct Item {
    std::int64_t a_offset = 0;
    std::int64_t b_matrix = 0;
    std::int64_t first_row = 0;
    std::int64_t first_column = 0;
  };

  /// Some rows of one item times one panel.
  struct Block {
    const Item& item;
    std::int64_t row;
    std::int64_t rows;
    std::int64_t panel;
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

/// The convolution of `x`, in words. Any padding is left to the kernel, and needs its channels
/// last.
Gemm over_windows(const Operand& x, const Window& window, std::int64_t groups,
                  const Operand& weights, const Panels& panels);

/// Divides the blocks among the threads.
void for_each_block(const Gemm& gemm, const std::function<void(const Gemm::Block&)>& run);

/// Emits the matmuls as the claimed node, with all of its epilogue. The result has `order`.
void emit_gemm(Gemm gemm, const Order& order, Lowering& lowering);

}  // namespace plait::cpu
