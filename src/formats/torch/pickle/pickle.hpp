// Python's pickle, protocols 2 to 5, read as data. Where Python would import a name and call it,
// this only notes the name and the arguments.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "formats/common/allowance.hpp"
#include "formats/common/file.hpp"

namespace plait::pickle {

struct PickleValue {
  enum class Kind : std::uint8_t {
    none,
    boolean,
    integer,
    real,
    /// A string or bytes. An integer wider than 64 bits is also kept as its raw bytes.
    text,
    /// A tuple, a list or a set.
    list,
    dict,
    /// A class or a function, whose `text` is "module.name".
    global,
    /// What calling the global `text` on `items` would give.
    object,
    /// A persistent id: something stored outside the pickle, which `items` identify.
    reference,
  };

  Kind kind = Kind::none;
  std::int64_t integer = 0;
  double real = 0;
  std::string text{};
  std::vector<const PickleValue*> items{};
  /// The keys and values of a dict, or those that were set on an object.
  std::vector<std::pair<const PickleValue*, const PickleValue*>> entries{};
  /// What was appended to an object, such as a deque.
  std::vector<const PickleValue*> appended{};
  /// What an object was restored from; usually a dict of its attributes.
  const PickleValue* state = nullptr;

  /// The entry under a key that is text, or null.
  [[nodiscard]] const PickleValue* find(std::string_view key) const;
};

/// Reads consecutive pickles. Their values may refer to each other in cycles, and live as long as
/// the reader.
class Reader {
 public:
  explicit Reader(Bytes bytes);

  const PickleValue& next();
  /// Consumes `count` raw bytes, starting after the last pickle or the last take().
  Bytes take(std::size_t count);
  /// Every value that has been read.
  [[nodiscard]] const std::deque<PickleValue>& values() const { return values_; }

 private:
  class Machine;

  Bytes rest_;
  std::deque<PickleValue> values_;
  /// Bounds the memory used, since two bytes of pickle can copy a long list.
  Allowance room_;
};

}  // namespace plait::pickle
