// What plait notes in the metadata of a graph, a node or an initialiser, because ONNX has no other
// place for it. Only training depends on it, and other runtimes ignore it.
#pragma once

#include <string_view>

namespace plait::onnx::marks {

inline constexpr std::string_view producer = "plait";
inline constexpr std::string_view prefix = "plait.";

/// On an initialiser: one of the four values that follow.
inline constexpr std::string_view role = "plait.role";
inline constexpr std::string_view parameter = "parameter";
inline constexpr std::string_view frozen = "frozen";
inline constexpr std::string_view buffer = "buffer";
/// Quantised weights, and their scales and zero points.
inline constexpr std::string_view stored = "stored";

/// On an initialiser that is the transpose of its parameter.
inline constexpr std::string_view transposed = "plait.transposed";

/// On a BatchNormalization that does not follow train() and eval().
inline constexpr std::string_view pinned = "plait.pinned";
/// On a BatchNormalization whose running variance lacks Bessel's correction.
inline constexpr std::string_view biased_variance = "plait.biased_variance";

/// On the graph: a line for each training behaviour of the saved model that the file does not
/// reproduce.
inline constexpr std::string_view unsupported_in_training = "plait.unsupported_in_training";

}  // namespace plait::onnx::marks
