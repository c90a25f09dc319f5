// The parsed command line. Each subcommand reads only the fields for which it has flags.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "plait/generation.hpp"
#include "plait/image.hpp"
#include "plait/model.hpp"

namespace plait::cli {

/// The command-line name of each value of an enumeration.
template <class T, std::size_t count>
using Names = std::array<std::pair<std::string_view, T>, count>;

inline constexpr Names<ImagePreset, 4> preset_names{{{"imagenet", ImagePreset::imagenet},
                                                     {"caffe", ImagePreset::caffe},
                                                     {"tf", ImagePreset::tf},
                                                     {"none", ImagePreset::none}}};
inline constexpr Names<ImageLayout, 2> layout_names{
    {{"nchw", ImageLayout::nchw}, {"nhwc", ImageLayout::nhwc}}};
inline constexpr Names<Resampling, 4> resampling_names{{{"nearest", Resampling::nearest},
                                                        {"bilinear", Resampling::bilinear},
                                                        {"bicubic", Resampling::bicubic},
                                                        {"lanczos", Resampling::lanczos}}};
inline constexpr Names<DType, 3> dtype_names{
    {{"float32", DType::float32}, {"float16", DType::float16}, {"bfloat16", DType::bfloat16}}};
inline constexpr Names<DType, 2> weight_names{{{"int8", DType::int8}, {"int4", DType::int4}}};

/// Unset fields are filled in from the model's metadata and input shape.
struct ImageArguments {
  std::optional<ImagePreset> preset;
  std::optional<ImageLayout> layout;
  Shape size;
  std::vector<double> mean;
  std::vector<double> std;
  std::optional<double> crop_fraction;
  std::optional<Resampling> resampling;

  bool operator==(const ImageArguments&) const = default;
};

struct Arguments {
  bool json = false;
  bool ir = false;

  std::string model;
  std::string device;
  std::optional<int> threads;
  std::optional<DType> dtype;
  ShapeMap shapes;
  /// From a --shape without a name: the shape of every other input that has unknown sizes.
  std::optional<Shape> common_shape;

  /// Each is FILE or NAME=FILE.
  std::vector<std::string> inputs;
  std::vector<std::string> texts;
  std::string tokenizer;
  std::string folder;
  ImageArguments image;
  std::uint64_t seed = 0;

  std::string labels;
  std::optional<int> top;
  std::string output;

  std::string prompt;
  GenerateOptions generation;

  std::optional<int> runs;
  int concurrency = 1;
  std::string profile;

  std::optional<double> tolerance;

  std::optional<DType> weights;
  std::vector<std::string> exclude;
};

}  // namespace plait::cli
