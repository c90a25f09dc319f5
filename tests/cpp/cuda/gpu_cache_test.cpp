// The disk cache of compiled kernels, and the plug-in on a machine that hides its GPUs.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "backends/cuda/libraries/nvrtc.hpp"
#include "backends/plugin.hpp"

namespace plait {
namespace {

namespace fs = std::filesystem;

constexpr const char* source = R"(extern "C" __global__ void plait_kernel(int* x) { *x = 7; })";

class KernelCache : public testing::Test {
 protected:
  void SetUp() override {
    std::string name = testing::TempDir() + "plait-XXXXXX";
    folder = ::mkdtemp(name.data());
    ::setenv("PLAIT_CACHE_DIR", folder.c_str(), 1);
  }
  void TearDown() override {
    ::unsetenv("PLAIT_CACHE_DIR");
    fs::remove_all(folder);
  }
  [[nodiscard]] std::vector<fs::path> entries() const {
    return {fs::directory_iterator(folder / "cuda"), {}};
  }

  fs::path folder;
  const std::string cubin = cuda::compile_cubin(source, 90);
};

TEST_F(KernelCache, IsReadAndNotWrittenAgain) {
  EXPECT_EQ(cuda::cached_cubin(source, 90), cubin);
  ASSERT_EQ(entries().size(), 1);
  const auto long_ago = fs::last_write_time(entries()[0]) - std::chrono::hours(1);
  fs::last_write_time(entries()[0], long_ago);
  EXPECT_EQ(cuda::cached_cubin(source, 90), cubin);
  EXPECT_EQ(fs::last_write_time(entries()[0]), long_ago);
}

TEST_F(KernelCache, KeepsArchitecturesApart) {
  EXPECT_NE(cuda::cached_cubin(source, 80), cuda::cached_cubin(source, 90));
  EXPECT_EQ(entries().size(), 2);
}

TEST_F(KernelCache, ReplacesADamagedEntry) {
  cuda::cached_cubin(source, 90);
  const fs::path entry = entries().at(0);
  const std::uintmax_t size = fs::file_size(entry);
  for (const std::uintmax_t left : {size - 1, size / 2, std::uintmax_t{0}}) {
    fs::resize_file(entry, left);
    EXPECT_EQ(cuda::cached_cubin(source, 90), cubin);
    EXPECT_EQ(fs::file_size(entry), size);
  }
  std::fstream(entry).seekp(-100, std::ios::end) << "damage";
  EXPECT_EQ(cuda::cached_cubin(source, 90), cubin);
}

TEST_F(KernelCache, NeedNotBeWritable) {
  std::ofstream(folder / "cuda") << "a file, where the folder would be";
  EXPECT_EQ(cuda::cached_cubin(source, 90), cubin);
}

TEST(CudaPluginDeathTest, SaysWhyItHasNoDevice) {
  // In a new process, since the driver reads its environment once.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto open_and_tell = [] {
    ::setenv("CUDA_VISIBLE_DEVICES", "", 1);
    Targets devices;
    try {
      plait_open_devices(devices);
    } catch (const Error& error) {
      fmt::print(stderr, "{}", error.what());
    }
    std::_Exit(static_cast<int>(devices.size()));
  };
  EXPECT_EXIT(open_and_tell(), testing::ExitedWithCode(0), "the NVIDIA driver");
}

}  // namespace
}  // namespace plait
