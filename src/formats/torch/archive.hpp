// The archive of torch.export.save(): a zip of JSON, and of a file for each storage.
#pragma once

#include "formats/common/zip.hpp"
#include "formats/torch/program.hpp"

namespace plait::torch {

class Archive {
 public:
  /// Throws for the other files that PyTorch writes, and says what to do with them. `bytes` must
  /// outlive it.
  explicit Archive(Bytes bytes);

  /// The first is for all sizes. Only from_torch() writes more than one program.
  [[nodiscard]] const std::vector<Variant>& variants() const { return variants_; }
  /// Whether from_torch() has marked the instructions that follow the mode.
  [[nodiscard]] bool has_marks() const { return has_marks_; }
  [[nodiscard]] Program program(const std::string& name) const;

  /// The elements of a parameter, a buffer or a constant. Tied ones give the same node.
  Tensor tensor(const std::string& program, const std::string& name);
  // These are for a name that tensor() has taken.
  [[nodiscard]] bool requires_grad(const std::string& program, const std::string& name) const {
    return payloads_.at(program).at(name).declared.requires_grad;
  }
  /// Another tensor that lies in the same memory, and yet is not the same.
  [[nodiscard]] std::optional<std::string> overlap_of(const std::string& program,
                                                      const std::string& name) const;

 private:
  void list_payloads(const std::string& program);
  Tensor read(const Payload& payload);

  ZipReader zip_;
  std::string root_;
  bool has_marks_ = false;
  std::vector<Variant> variants_;
  /// For each program, by the names of the tensors.
  std::map<std::string, std::map<std::string, Payload>> payloads_;
  std::map<std::pair<std::string, DType>, Tensor> storages_;
  std::map<std::string, Tensor> tensors_;
};

/// All members of PyTorch's archives lie in one folder, which may have any name. This gives it,
/// with its slash, if `member` is there.
std::optional<std::string> folder_with(const ZipReader& zip, std::string_view member);
void require_little_endian(const ZipReader& zip, const std::string& root);

/// Whether PyTorch wrote the file, be it an Archive or not.
bool is_from_pytorch(Bytes bytes);

}  // namespace plait::torch
