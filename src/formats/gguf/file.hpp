// The container of a GGUF file, in versions 2 and 3: typed metadata, then a table of tensors, and
// then their bytes. Nothing is copied, so a File must not outlive its bytes.
#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "formats/common/file.hpp"
#include "plait/tensor.hpp"

namespace plait::gguf {

bool is_file(Bytes bytes);

struct TensorInfo {
  std::string_view name;
  /// The outermost axis first, which is the reverse of the file's order.
  Shape shape;
  /// ggml's number for the type of its elements.
  std::uint32_t type = 0;
  /// From its first byte to the first byte of the next tensor, or to the end of the file.
  Bytes room{};
};

class File {
 public:
  /// Throws if the metadata or the table is damaged.
  explicit File(Bytes bytes);

  [[nodiscard]] bool has(std::string_view key) const { return values_.contains(key); }
  // Each of these is empty for a missing key, and throws for a value of another kind.
  /// A number of any type, or a bool.
  [[nodiscard]] std::optional<double> number(std::string_view key) const;
  [[nodiscard]] std::optional<std::int64_t> integer(std::string_view key) const;
  [[nodiscard]] std::optional<std::string_view> text(std::string_view key) const;
  [[nodiscard]] std::vector<double> numbers(std::string_view key) const;
  [[nodiscard]] std::vector<std::string_view> texts(std::string_view key) const;
  [[nodiscard]] Bytes bytes(std::string_view key) const;

  [[nodiscard]] const std::vector<TensorInfo>& tensors() const { return tensors_; }

 private:
  struct Value {
    /// That of the items, for an array.
    std::uint32_t type;
    bool is_array;
    std::uint64_t count;
    Bytes bytes;
  };

  [[nodiscard]] const Value* find(std::string_view key, bool is_text, bool is_array) const;
  void place_tensors(Bytes data, const std::vector<std::uint64_t>& offsets);

  std::map<std::string_view, Value, std::less<>> values_;
  std::vector<TensorInfo> tensors_;
};

}  // namespace plait::gguf
