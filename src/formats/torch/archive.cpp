#include "formats/torch/archive.hpp"

#include <algorithm>

#include "formats/common/elements.hpp"
#include "formats/torch/import.hpp"
#include "plait/creation.hpp"

namespace plait::torch {
namespace {

constexpr std::string_view advice =
    "Write the module with torch.export.save(torch.export.export(module, example_args), "
    "\"net.pt2\"), or hand it to plait.from_torch()";

[[noreturn]] void refuse_checkpoint() {
  fail("it is a file of torch.save(), which holds weights but no graph; load_pth() reads those. {}",
       advice);
}

std::string root_of(const ZipReader& zip) {
  if (std::optional<std::string> root = folder_with(zip, "archive_format")) return *root;
  if (folder_with(zip, "constants.pkl"))
    fail("it is a TorchScript program, which plait does not read. {}", advice);
  if (folder_with(zip, "data.pkl")) refuse_checkpoint();
  fail("an older PyTorch exported it; export it again with version 2.9 or later");
}

/// The name of the only program.
std::string model_in(const ZipReader& zip, const std::string& root) {
  constexpr std::string_view suffix = ".json";
  const std::string folder = root + "models/";
  std::vector<std::string> models;
  bool is_compiled = false;
  for (const std::string& name : zip.names()) {
    is_compiled |= name.starts_with(root + "data/aotinductor/");
    if (name.starts_with(folder) && name.ends_with(suffix))
      models.push_back(name.substr(folder.size(), name.size() - folder.size() - suffix.size()));
  }
  if (models.empty() && is_compiled)
    fail("it is a package of AOTInductor, which holds machine code but no graph. {}", advice);
  if (models.size() != 1)
    fail("it holds {} programs, and plait reads an archive of one. {}", models.size(), advice);
  return models.front();
}

/// The range of elements that a tensor covers in its storage file, as [first, end).
std::pair<double, double> span_of(const Declaration::Example& tensor) {
  const auto first = static_cast<double>(tensor.layout.offset);
  double last = first;
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis)
    last += static_cast<double>((tensor.shape[axis] - 1) * tensor.layout.strides[axis]);
  return {first, element_count(tensor.shape) == 0 ? first : last + 1};
}

bool overlap(const Payload& a, const Payload& b) {
  const auto& x = a.declared.example;
  const auto& y = b.declared.example;
  if (a.file != b.file || !x || !y) return false;
  if (x->shape == y->shape && x->layout.strides == y->layout.strides &&
      x->layout.offset == y->layout.offset)
    return false;
  return std::max(span_of(*x).first, span_of(*y).first) <
         std::min(span_of(*x).second, span_of(*y).second);
}

void require_within(std::int64_t count, const Shape& shape, const Strides& strides,
                    std::int64_t offset) {
  std::int64_t last = offset;
  bool overflows = false;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    std::int64_t span = 0;
    overflows |= __builtin_mul_overflow(shape[axis] - 1, strides[axis], &span) ||
                 __builtin_add_overflow(last, span, &last);
  }
  if (overflows || offset < 0 || last >= count)
    fail("it is damaged: a tensor of {} reaches beyond its storage of {} elements",
         to_string(shape), count);
}

ZipReader open(Bytes bytes) {
  if (!is_zip(bytes)) refuse_checkpoint();
  return ZipReader(bytes);
}

}  // namespace

std::optional<std::string> folder_with(const ZipReader& zip, std::string_view member) {
  for (const std::string& name : zip.names()) {
    const std::size_t start = name.find('/') + 1;
    if (name.substr(start) == member) return name.substr(0, start);
  }
  return std::nullopt;
}

void require_little_endian(const ZipReader& zip, const std::string& root) {
  if (zip.contains(root + "byteorder") && zip.read_text(root + "byteorder") == "big")
    fail("it was saved on a big-endian machine, which is not supported");
}

bool has_old_format(Bytes bytes) {
  constexpr std::string_view magic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
  // Where the magic number ends, at the latest, within the first pickle.
  constexpr std::size_t reach = 32;
  return as_text(bytes).substr(0, reach).find(magic) != std::string_view::npos;
}

Tensor storage_of(Bytes bytes, DType dtype) {
  return unpack(bytes, {static_cast<std::int64_t>(bytes.size() / byte_size(dtype))}, dtype,
                {.device = Device()});
}

Tensor view_into(const Tensor& storage, const Shape& shape, const Layout& layout) {
  const DType dtype = storage.dtype();
  if (packed_size(shape, dtype) == 0) return zeros(shape, {dtype, Device()});
  require_within(storage.size(), shape, layout.strides, layout.offset);
  if (element_count(shape) == storage.size() &&
      same_strides(shape, layout.strides, dense_strides(shape))) {
    return storage.reshape(shape);
  }
  return from_memory(
      static_cast<const std::byte*>(storage.data()) + byte_size(dtype, layout.offset), shape, dtype,
      {.strides = layout.strides, .owner = std::make_shared<Tensor>(storage)});
}

bool is_model(Bytes bytes) {
  if (!is_zip(bytes)) return has_old_format(bytes);
  const ZipReader zip(bytes);
  return folder_with(zip, "archive_format") || folder_with(zip, "data.pkl") ||
         folder_with(zip, "serialized_exported_program.json");
}

Archive::Archive(Bytes bytes) : zip_(open(bytes)), root_(root_of(zip_)) {
  require_little_endian(zip_, root_);
  const std::string list = root_ + "extra/plait_variants.json";
  has_marks_ = zip_.contains(list);
  variants_ = has_marks_ ? parse_variants(zip_.read_text(list))
                         : std::vector<Variant>{{model_in(zip_, root_)}};
  for (const Variant& variant : variants_) {
    list_payloads(variant.evaluation);
    if (!variant.training.empty()) list_payloads(variant.training);
  }
}

void Archive::list_payloads(const std::string& program) {
  if (zip_.contains(fmt::format("{}data/weights/{}.pt", root_, program)))
    fail("an older PyTorch exported it; export it again with version 2.9 or later");
  std::map<std::string, Payload>& payloads = payloads_[program];
  for (const char* group : {"weights", "constants"}) {
    const std::string folder = fmt::format("{}data/{}/", root_, group);
    const std::string list =
        zip_.read_text(fmt::format("{}{}_{}_config.json", folder, program, group));
    for (auto& [name, payload] : parse_payloads(list)) {
      payload.file.insert(0, folder);
      payloads.emplace(name, std::move(payload));
    }
  }
}

Program Archive::program(const std::string& name) const {
  Program program = parse_program(zip_.read_text(fmt::format("{}models/{}.json", root_, name)));
  program.name = name;
  return program;
}

Tensor Archive::tensor(const std::string& program, const std::string& name) try {
  const auto found = payloads_.at(program).find(name);
  if (found == payloads_.at(program).end()) fail("it is missing");
  return read(found->second);
} catch (const Error& error) {
  fail("tensor \"{}\": {}", name, error.what());
}

std::optional<std::string> Archive::overlap_of(const std::string& program,
                                               const std::string& name) const {
  // The programs after the first have no weights of their own.
  const std::string& first = variants_.front().evaluation;
  const auto& payloads = payloads_.at(payloads_.at(first).contains(name) ? first : program);
  const auto own = payloads.find(name);
  for (const auto& [other, payload] : payloads) {
    if (own != payloads.end() && overlap(own->second, payload)) return other;
  }
  return std::nullopt;
}

Tensor Archive::read(const Payload& payload) {
  const Type& type = payload.declared.type;
  if (payload.is_pickled) fail("it is of a subclass of torch.Tensor, which is not supported");
  if (!payload.declared.example || !type.is_static()) fail("it is damaged: its shape is open");
  Layout layout = payload.declared.example->layout;
  if (payload.declared.is_complex) {
    for (std::int64_t& stride : layout.strides) stride *= 2;
    layout.strides.push_back(1);
    layout.offset = static_cast<std::int64_t>(packed_size({layout.offset, 2}, DType::uint8));
  }

  Key key;
  key << payload.file << type.dtype << type.shape << layout.strides << layout.offset;
  Tensor& tensor = tensors_[key.str()];
  if (tensor.defined()) return tensor;
  Tensor& storage = storages_[{payload.file, type.dtype}];
  if (!storage.defined()) {
    const std::string bytes = zip_.read(payload.file);
    if (bytes.empty() && element_count(type.shape) > 0)
      fail("it has no elements; the module may have been on the meta device");
    storage = storage_of(as_bytes(bytes), type.dtype);
  }
  return tensor = view_into(storage, type.shape, layout);
}

}  // namespace plait::torch
