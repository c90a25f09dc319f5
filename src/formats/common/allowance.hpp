// Limits on the resources that a file may consume. With compression, or with parts that refer to
// other parts, a few bytes can demand any amount of memory or work. docs/limits.md lists these
// limits for users.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "core/support/fail.hpp"

namespace plait {

inline constexpr std::size_t mebibyte = std::size_t{1} << 20;

class Allowance {
 public:
  /// `complaint` is the error message for spending more than `total`.
  Allowance(std::size_t total, std::string complaint)
      : left_(total), complaint_(std::move(complaint)) {}

  /// The byte budget for `what` (such as "its sparse tensors") in a file of `file_bytes`. Any file,
  /// however small, gets at least `least`.
  static Allowance for_file(std::size_t file_bytes, std::size_t least, std::string_view what) {
    // Weights hardly compress at all, and JSON about thirtyfold.
    constexpr std::size_t most_inflation = 64;
    const std::size_t total = least + (most_inflation * file_bytes);
    return {total, fmt::format("{} would take more than {} MiB, the limit for a file of {} bytes",
                               what, total / mebibyte, file_bytes)};
  }

  /// Throws if less than `amount` is left, and on every later call.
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

/// The minimum budget for tensors, for Allowance::for_file(). Tensors of mostly zeros do compress a
/// thousandfold.
inline constexpr std::size_t least_tensor_bytes = 1024 * mebibyte;
/// The minimum budget for JSON and pickles, which take many times their size once they are parsed.
inline constexpr std::size_t least_text_bytes = 16 * mebibyte;

}  // namespace plait
