// The files of torch.save(). Since PyTorch 1.6 they are zip archives of a pickle and its storages.
// Before, they were five pickles in a row, and then the storages.
#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <set>

#include "core/graph/node.hpp"
#include "formats/common/allowance.hpp"
#include "formats/common/elements.hpp"
#include "formats/torch/archive.hpp"
#include "formats/torch/pickle/tensors.hpp"
#include "plait/creation.hpp"

namespace plait::torch {
namespace {

using pickle::PickleValue;
using Kind = PickleValue::Kind;
using Parts = std::vector<std::pair<std::string, const PickleValue*>>;

bool is_number(const PickleValue* value) {
  return value->kind == Kind::real || value->kind == Kind::integer || value->kind == Kind::boolean;
}

/// A key that is neither text nor a number is named by its position.
Parts entries_of(const PickleValue& dict) {
  Parts parts;
  for (const auto& [key, value] : dict.entries) {
    std::string name = key->text;
    if (key->kind == Kind::real) {
      name = fmt::to_string(key->real);
    } else if (key->kind != Kind::text) {
      name = is_number(key) ? std::to_string(key->integer) : fmt::format("#{}", parts.size());
    }
    parts.emplace_back(std::move(name), value);
  }
  return parts;
}

/// One number, or a list of them, in the narrowest of bool, int64 and float64 that holds them.
Tensor tensor_of_numbers(const std::vector<const PickleValue*>& numbers, const Shape& shape) {
  const auto has = [&](Kind kind) {
    return std::ranges::count(numbers, kind, &PickleValue::kind) > 0;
  };
  std::vector<std::int64_t> integers;
  std::vector<double> reals;
  for (const PickleValue* each : numbers) {
    integers.push_back(each->integer);
    reals.push_back(each->kind == Kind::real ? each->real : static_cast<double>(each->integer));
  }
  if (has(Kind::real)) return tensor(reals, shape, {DType::float64, Device()});
  return tensor(integers, shape, {has(Kind::integer) ? DType::int64 : DType::bool_, Device()});
}

/// What a module's state_dict() would look at.
Parts parts_of_module(const PickleValue& attributes) {
  Parts parts;
  for (const char* group : {"_parameters", "_buffers", "_modules"}) {
    if (const PickleValue* dict = attributes.find(group))
      std::ranges::copy(entries_of(*dict), std::back_inserter(parts));
  }
  if (const PickleValue* names = attributes.find("_non_persistent_buffers_set")) {
    // Before protocol 4, a set is a call on a list.
    if (names->kind == Kind::object && !names->items.empty()) names = names->items[0];
    std::erase_if(parts, [&](const auto& part) {
      return std::ranges::count(names->items, part.first, &PickleValue::text) > 0;
    });
  }
  return parts;
}

bool is_module(const PickleValue& value) {
  return value.kind == Kind::object && value.state != nullptr &&
         value.state->find("_modules") != nullptr;
}

Parts parts_of(const PickleValue& value) {
  if (is_module(value)) return parts_of_module(*value.state);
  Parts parts = entries_of(value);
  if (value.kind != Kind::list && value.kind != Kind::object) return parts;
  // An object has arguments, as a named tuple has, or items, or attributes.
  std::vector<const PickleValue*> items = value.items;
  std::ranges::copy(value.appended, std::back_inserter(items));
  if (value.kind == Kind::object && value.state != nullptr) {
    std::ranges::copy(entries_of(*value.state), std::back_inserter(parts));
    if (value.state->kind != Kind::dict) items.push_back(value.state);
  }
  for (std::size_t i = 0; i < items.size(); ++i) parts.emplace_back(std::to_string(i), items[i]);
  return parts;
}

/// The part of the file that a dotted key names. The keys of a dict may have dots of their own.
const PickleValue& part_named(const PickleValue& value, std::string_view key) {
  std::vector<std::string> names;
  for (const auto& [name, part] : parts_of(value)) {
    if (key == name) return *part;
    if (key.starts_with(name + ".")) return part_named(*part, key.substr(name.size() + 1));
    names.push_back(name);
  }
  constexpr std::size_t most_shown = 8;
  if (names.size() > most_shown) {
    names.resize(most_shown);
    names.back() = "...";
  }
  fail("it has no key \"{}\"; there it has: {}", key, fmt::join(names, ", "));
}

class Collector {
 public:
  Collector(ReadStorage read, std::size_t file_bytes, const PthOptions& options)
      : read_(std::move(read)),
        key_(options.key),
        device_(options.device ? *options.device : get_device()),
        names_(Allowance::for_file(file_bytes, least_text_bytes, "the names of its values")) {}

  TensorMap collect(const PickleValue& file) && {
    const PickleValue& root = key_.empty() ? file : part_named(file, key_);
    // A lone tensor needs a name too.
    visit(root, is_leaf(root) ? "tensor" : "");
    return std::move(tensors_);
  }

 private:
  static constexpr std::size_t deepest = 100;

  void add(const std::string& name, const Tensor& tensor) {
    if (!tensors_.emplace(name, tensor.to(device_)).second)
      fail("two values have the name \"{}\"", name);
  }

  static bool is_leaf(const PickleValue& value) {
    return is_tensor(value) || is_storage(value) || is_array(value) || is_number(&value) ||
           (value.kind == Kind::list && !value.items.empty() &&
            std::ranges::all_of(value.items, is_number));
  }

  const Tensor& elements(const std::string& key, DType dtype) {
    Tensor& known = storages_[{key, dtype}];
    if (!known.defined()) known = read_(key, dtype);
    return known;
  }

  Tensor tensor_of(const PickleValue& leaf, const std::string& name) try {
    if (is_number(&leaf)) return tensor_of_numbers({&leaf}, {});
    if (is_storage(leaf)) {
      const StorageId id(leaf);
      return elements(id.key, id.dtype);
    }
    if (is_tensor(leaf)) return build_tensor(leaf, std::bind_front(&Collector::elements, this));
    if (leaf.kind == Kind::list) return tensor_of_numbers(leaf.items, {std::ssize(leaf.items)});
    return build_array(leaf);
  } catch (const Error& error) {
    fail("tensor \"{}\": {}", name, error.what());
  }

  void visit(const PickleValue& value, const std::string& name) {
    if (ancestors_.size() > deepest) fail("its dicts and lists nest more than {} deep", deepest);
    names_.spend(name.size() + 1);
    Tensor& leaf = leaves_[&value];
    if (!leaf.defined() && is_leaf(value)) leaf = tensor_of(value, name);
    if (leaf.defined()) return add(name, leaf);
    // An array that is no leaf holds text, or a list of objects.
    if (const PickleValue* data = contents_of_array(value))
      return data->kind == Kind::list ? visit(*data, name) : void();
    // Visit each such object once: loggers and the like refer to each other along too many paths to
    // follow.
    const bool is_opaque = value.kind == Kind::object && !is_module(value);
    if (value.text == "numpy.dtype" || (is_opaque && !objects_.insert(&value).second)) return;
    if (!ancestors_.insert(&value).second) return;
    for (const auto& [key, part] : parts_of(value))
      visit(*part, name.empty() ? key : fmt::format("{}.{}", name, key));
    ancestors_.erase(&value);
  }

  ReadStorage read_;
  /// Tensors share memory wherever the saved tensors did.
  std::map<std::pair<std::string, DType>, Tensor> storages_;
  std::string key_;
  Device device_;
  /// Bounds the total length of names. Dicts may be shared, so a small file could name
  /// exponentially many values.
  Allowance names_;
  std::set<const PickleValue*> ancestors_;
  std::set<const PickleValue*> objects_;
  /// A value that has several names is read once.
  std::map<const PickleValue*, Tensor> leaves_;
  TensorMap tensors_;
};

[[noreturn]] void fail_missing(const std::string& key) {
  fail("it is damaged: the storage \"{}\" is missing", key);
}

TensorMap read_archive(Bytes bytes, const PthOptions& options) {
  const ZipReader zip(bytes);
  if (folder_with(zip, "constants.pkl"))
    fail("it is a TorchScript program; save its state_dict() with torch.save()");
  const std::optional<std::string> root = folder_with(zip, "data.pkl");
  if (!root) fail("it is a zip archive, but not one of torch.save(): it has no data.pkl");
  require_little_endian(zip, *root);

  const auto storage = [&](const std::string& key, DType dtype) {
    const std::string member = fmt::format("{}data/{}", *root, key);
    if (!zip.contains(member)) fail_missing(key);
    return storage_of(as_bytes(zip.read(member)), dtype);
  };
  const std::string pickled = zip.read_text(*root + "data.pkl");
  pickle::Reader reader(as_bytes(pickled));
  return Collector(storage, bytes.size(), options).collect(reader.next());
}

TensorMap read_old_format(Bytes bytes, const PthOptions& options) {
  pickle::Reader reader(bytes);
  // The magic number, the format's version, and facts about the machine.
  for (int i = 0; i < 3; ++i) reader.next();
  const PickleValue& root = reader.next();
  std::map<std::string, std::size_t> sizes;
  for (const PickleValue& value : reader.values()) {
    if (!is_storage(value)) continue;
    const StorageId id(value);
    sizes.emplace(id.key, packed_size({id.count}, id.dtype));
  }
  std::map<std::string, Bytes> storages;
  for (const PickleValue* key : reader.next().items) {
    // Each storage repeats its number of elements.
    reader.take(sizeof(std::int64_t));
    storages.emplace(key->text, reader.take(sizes[key->text]));
  }
  const auto storage = [&](const std::string& key, DType dtype) {
    if (!storages.contains(key)) fail_missing(key);
    return storage_of(storages.at(key), dtype);
  };
  return Collector(storage, bytes.size(), options).collect(root);
}

}  // namespace
}  // namespace plait::torch

namespace plait {

TensorMap load_pth(const std::filesystem::path& path, const PthOptions& options) {
  return parse_file(path, [&](Bytes bytes) {
    if (is_zip(bytes)) return torch::read_archive(bytes, options);
    if (!torch::has_old_format(bytes)) fail_format(bytes, "a file of torch.save()");
    return torch::read_old_format(bytes, options);
  });
}

}  // namespace plait
