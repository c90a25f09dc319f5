// The archive of torch.export.save(): a zip of JSON, and of a file for each storage.
#pragma once

#include "formats/torch/program.hpp"
#include "formats/zip.hpp"

namespace plait::torch {

class Archive {
 public:
  /// Throws for the other files that PyTorch writes, and says what to do with them. `bytes` must
  /// outlive it.
  explicit Archive(Bytes bytes);

  [[nodiscard]] Program program() const;
  /// The elements of a parameter, a buffer or a constant. Tied ones give the same node.
  Tensor tensor(const std::string& name);
  /// For a name that tensor() takes.
  [[nodiscard]] bool requires_grad(const std::string& name) const {
    return payloads_.at(name).declared.requires_grad;
  }

 private:
  Tensor read(const Payload& payload);

  ZipReader zip_;
  std::string root_;
  std::string model_;
  std::map<std::string, Payload> payloads_;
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
