// The archive of torch.export.save(): a zip with JSON documents and a file for each storage.
#pragma once

#include "formats/common/zip.hpp"
#include "formats/torch/program.hpp"

namespace plait::torch {

class Archive {
 public:
  /// Throws for the other kinds of file that PyTorch writes, and says what to do with them. `bytes`
  /// must outlive the Archive.
  explicit Archive(Bytes bytes);

  /// The first variant is the general one, for all sizes. Only from_torch() writes more than one
  /// program.
  [[nodiscard]] const std::vector<Variant>& variants() const { return variants_; }
  /// Whether from_torch() has marked the instructions that follow the mode.
  [[nodiscard]] bool has_marks() const { return has_marks_; }
  [[nodiscard]] Program program(const std::string& name) const;

  /// The elements of a parameter, a buffer or a constant. Tied tensors give the same node.
  Tensor tensor(const std::string& program, const std::string& name);
  // Call tensor() with the name before either of these.
  [[nodiscard]] bool requires_grad(const std::string& program, const std::string& name) const {
    return payloads_.at(program).at(name).declared.requires_grad;
  }
  /// The name of a different tensor whose memory overlaps this one's, if there is one.
  [[nodiscard]] std::optional<std::string> overlap_of(const std::string& program,
                                                      const std::string& name) const;

 private:
  void list_payloads(const std::string& program);
  Tensor read(const Payload& payload);

  ZipReader zip_;
  std::string root_;
  bool has_marks_ = false;
  std::vector<Variant> variants_;
  /// Keyed by program, and then by the name of the tensor.
  std::map<std::string, std::map<std::string, Payload>> payloads_;
  std::map<std::pair<std::string, DType>, Tensor> storages_;
  std::map<std::string, Tensor> tensors_;
};

/// All members of a PyTorch archive are in one folder, which may have any name. Returns that
/// folder, with its slash, if it contains `member`.
std::optional<std::string> folder_with(const ZipReader& zip, std::string_view member);
void require_little_endian(const ZipReader& zip, const std::string& root);

/// Whether the bytes are in torch.save()'s format from before PyTorch 1.6, which is not a zip
/// archive.
bool has_old_format(Bytes bytes);

/// A copy of the elements, as a vector on the CPU.
Tensor storage_of(Bytes bytes, DType dtype);
/// A strided view of such a vector. Throws if it reaches out of bounds.
Tensor view_into(const Tensor& storage, const Shape& shape, const Layout& layout);

}  // namespace plait::torch
