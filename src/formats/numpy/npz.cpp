// NumPy's .npz: a zip archive with a member NAME.npy for each array.
#include "formats/common/zip.hpp"
#include "formats/numpy/npy.hpp"

namespace plait {
namespace {

constexpr std::string_view member_suffix = ".npy";

}  // namespace

TensorMap load_npz(const std::filesystem::path& path, const ReadOptions& options) {
  return parse_file(path, [&](Bytes bytes) {
    if (!is_zip(bytes)) fail_format(bytes, "a NumPy .npz file");
    TensorMap tensors;
    const ZipReader archive(bytes);
    for (const std::string& member : archive.names()) {
      const std::string contents = archive.read(member);
      std::string_view name = member;
      if (name.ends_with(member_suffix)) name.remove_suffix(member_suffix.size());
      try {
        if (!tensors.emplace(name, decode_npy(as_bytes(contents), options)).second)
          fail("another array has the same name");
      } catch (const Error& error) {
        fail("member \"{}\": {}", member, error.what());
      }
    }
    return tensors;
  });
}

void save_npz(const std::filesystem::path& path, const TensorMap& tensors,
              const NpzOptions& options) {
  std::map<std::string, std::string> members;
  for (const auto& [name, tensor] : tensors) {
    members.emplace(name + std::string(member_suffix), encode_npy(tensor));
  }
  replace_file(path, as_bytes(write_zip(members, options.compressed)));
}

}  // namespace plait
