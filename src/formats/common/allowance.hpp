// How much a file may ask for. Compression, and parts that refer to other parts, let a few bytes
// stand for any amount of memory or work. docs/limits.md lists these limits for users.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "core/support/fail.hpp"

namespace plait {

inline constexpr std::size_t mebibyte = std::size_t{1} << 20;

class Allowance {
 public:
  /// `complaint` is the error for asking more than `total`.
  Allowance(std::size_t total, std::string complaint)
      : left_(total), complaint_(std::move(complaint)) {}

  /// The bytes that `what` may take, in a file of `file_bytes`: "its sparse tensors". Any file,
  /// however small, gets `least`.
  static Allowance for_file(std::size_t file_bytes, std::size_t least, std::string_view what) {
    // Weights hardly compress at all, and JSON about thirtyfold.
    constexpr std::size_t most_inflation = 64;
    const std::size_t total = least + (most_inflation * file_bytes);
    return {total, fmt::format("{} would take more than {} MiB, the limit for a file of {} bytes",
                               what, total / mebibyte, file_bytes)};
  }

  /// Throws if there is less left, and on every call from then on.
  void spend(std::size_t amount) {
    is_overdrawn_ |= amount > left_;
    if (is_overdrawn_) throw Error(complaint_);
    left_ -= amount;
  }

 private:
  std::size_t left_;
  std::string complaint_;
  bool is_overdrawn_ = false;
};

/// For Allowance::for_file(). Tensors of mostly zeros do shrink a thousandfold.
inline constexpr std::size_t least_tensor_bytes = 1024 * mebibyte;
/// Likewise for JSON and pickles, which take many times their size once they are parsed.
inline constexpr std::size_t least_text_bytes = 16 * mebibyte;

}  // namespace plait
