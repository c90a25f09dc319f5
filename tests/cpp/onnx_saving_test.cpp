// Saving a model whose weights go to a file of their own, with a limit far below ONNX's 2 GiB.
#include <fcntl.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <set>

#include "checks.hpp"
#include "formats/onnx/export/export.hpp"

namespace {

/// Sees the disk as a kill at that point would leave it. It gives false to make the rename fail.
std::function<bool(const std::filesystem::path& target)> before_rename;

}  // namespace

// It takes the place of the C library's.
extern "C" int rename(const char* from, const char* to) noexcept {
  if (before_rename && !before_rename(to)) return errno = EIO, -1;
  return ::renameat(AT_FDCWD, from, AT_FDCWD, to);
}

namespace plait::checks {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

class OnnxSaving : public OnCpu {
 protected:
  OnnxSaving() { fs::create_directories(folder_); }
  ~OnnxSaving() override {
    before_rename = nullptr;
    fs::remove_all(folder_);
  }

  /// The small weight stays in the model, and the large one does not.
  void save(float version) const {
    const Tensor small = parameter(full({1}, version));
    const Tensor large = parameter(full({1000}, 10 * version));
    const auto function = [&](const Tensors& x) { return Tensors{x[0] + small + mean(large)}; };
    onnx::export_model(trace(function, {zeros({1})}).definition(), path_, {}, 0);
  }

  /// 11 times the version, unless two are mixed.
  [[nodiscard]] float answer() const { return load(path_)(zeros({1})).item<float>(); }

  [[nodiscard]] std::set<std::string> files() const {
    std::set<std::string> names;
    for (const fs::path& file : fs::directory_iterator(folder_)) names.insert(file.filename());
    return names;
  }

  fs::path folder_ =
      fs::path(testing::TempDir()) / ("plait-" + std::to_string(std::random_device()()));
  fs::path path_ = folder_ / "m.onnx";
};

TEST_F(OnnxSaving, AKillAtAnyPointLeavesTheOldModelOrTheNew) {
  save(1);
  EXPECT_THAT(files(), ElementsAre("m.onnx", "m.onnx.data"));
  std::vector<float> seen;
  before_rename = [&](const fs::path& /*target*/) { return seen.push_back(answer()), true; };
  save(2);
  EXPECT_THAT(files(), ElementsAre("m.onnx", "m.onnx.1.data"));
  save(3);
  EXPECT_THAT(files(), ElementsAre("m.onnx", "m.onnx.data"));
  EXPECT_THAT(seen, ElementsAre(11, 11, 22, 22));
  EXPECT_EQ(answer(), 33);
}

TEST_F(OnnxSaving, AFailureLeavesTheOldModelAndNothingElse) {
  save(1);
  before_rename = [](const fs::path& target) { return target.extension() != ".onnx"; };
  EXPECT_THAT([&] { save(2); }, fails_with("cannot write"));
  EXPECT_THAT(files(), ElementsAre("m.onnx", "m.onnx.data"));
  EXPECT_EQ(answer(), 11);
}

TEST_F(OnnxSaving, TheDataOfARenamedModelIsLeftAlone) {
  save(1);
  fs::rename(path_, folder_ / "old.onnx");
  save(2);
  save(3);
  EXPECT_THAT(files(), ElementsAre("m.onnx", "m.onnx.2.data", "m.onnx.data", "old.onnx"));
  EXPECT_EQ(load(folder_ / "old.onnx")(zeros({1})).item<float>(), 11);
}

}  // namespace
}  // namespace plait::checks
