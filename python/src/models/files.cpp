// Files of tensors, and images: plait/io.hpp and plait/image.hpp.
#include "enums.hpp"
#include "plait/io.hpp"

namespace plait::python {

namespace {

using Path = const std::filesystem::path&;
using OptionalDevice = const std::optional<Device>&;

void bind_io(nb::module_& m) {
  m.def("load_safetensors",
        wrap([](Path path, OptionalDevice device) { return load_safetensors(path, {device}); }),
        "path"_a, nb::kw_only(), "device"_a = nb::none());
  m.def("load_safetensors_metadata", wrap(&load_safetensors_metadata), "path"_a,
        "The free text that is stored beside the tensors.");
  m.def("save_safetensors",
        wrap([](Path path, const TensorMap& tensors, const std::optional<Metadata>& metadata) {
          save_safetensors(path, tensors, {metadata.value_or(Metadata())});
        }),
        "path"_a, "tensors"_a, nb::kw_only(), "metadata"_a = nb::none());
  m.def("load_pth", wrap([](Path path, const std::string& key, OptionalDevice device) {
          return load_pth(path, {key, device});
        }),
        "path"_a, nb::kw_only(), "key"_a = "", "device"_a = nb::none(),
        "The tensors of a file of torch.save(), which is read as data and never executed.");
  m.def("load_npy", wrap([](Path path, OptionalDevice device) { return load_npy(path, {device}); }),
        "path"_a, nb::kw_only(), "device"_a = nb::none());
  m.def("save_npy", wrap(&save_npy), "path"_a, "tensor"_a);
  m.def("load_npz", wrap([](Path path, OptionalDevice device) { return load_npz(path, {device}); }),
        "path"_a, nb::kw_only(), "device"_a = nb::none());
  m.def("save_npz", wrap([](Path path, const TensorMap& tensors, bool compressed) {
          save_npz(path, tensors, {compressed});
        }),
        "path"_a, "tensors"_a, nb::kw_only(), "compressed"_a = false);
  m.def("load_labels", wrap(&load_labels), "path"_a, "Class names, in the order of their indices.");
}

void bind_image_files(nb::module_& m) {
  m.def(
      "decode_image",
      [](nb::handle data, int channels) {
        if (PyObject_CheckBuffer(data.ptr()) == 0) fail_type("the bytes of an image file", data);
        const nb::bytes bytes(data);
        const std::string_view view(bytes.c_str(), bytes.size());
        return without_gil([&] { return decode_image(view, {channels}); });
      },
      "data"_a, nb::kw_only(), "channels"_a = 3,
      nb::sig("def decode_image(data: bytes | bytearray | memoryview, *, channels: int = 3) -> "
              "Tensor"),
      "As load_image(), from the bytes of a file.");
  m.def("load_image", wrap([](Path path, int channels) { return load_image(path, {channels}); }),
        "path"_a, nb::kw_only(), "channels"_a = 3,
        "A PNG or JPEG file as [height, width, channels]: uint8, or uint16 for 16-bit data.");
  m.def(
      "encode_png",
      [](Arg<Tensor> image) {
        const std::vector<std::byte> bytes = wrap(&encode_png)(image);
        return nb::bytes(bytes.data(), bytes.size());
      },
      "image"_a, "The bytes of a PNG file, for uint8 or uint16 [height, width, channels].");
  m.def("save_image", wrap(&save_image), "path"_a, "image"_a,
        "Writes uint8 or uint16 [height, width, channels] as a PNG file.");
}

void bind_image_ops(nb::module_& m) {
  m.def("resize_image", wrap([](const Tensor& image, const Ints& size, Resampling resampling) {
          return resize_image(image, size, {resampling});
        }),
        "image"_a, "size"_a, nb::kw_only(), "resampling"_a = "bilinear",
        "`size` is (height, width), or the length of the shorter side.");
  m.def("crop_image",
        wrap([](const Tensor& image, const Ints& size, std::optional<std::int64_t> top,
                std::optional<std::int64_t> left) { return crop_image(image, size, {top, left}); }),
        "image"_a, "size"_a, nb::kw_only(), "top"_a = nb::none(), "left"_a = nb::none(),
        "`size` is (height, width), or the side of a square. The default window is centred.");
  m.def("normalize_image",
        wrap([](const Tensor& image, const Reals& mean, const Reals& deviation, double max_value) {
          return normalize_image(image, {mean.values, deviation.values, max_value});
        }),
        "image"_a, "mean"_a = 0.0, "std"_a = 1.0, nb::kw_only(),
        "max_value"_a = NormalizeImageOptions{}.max_value,
        "(image / max_value - mean) / std, in float32.");
  m.def("preprocess",
        wrap([](const Tensor& image, const Ints& size, ImagePreset preset, const Reals& mean,
                const Reals& deviation, ImageLayout layout, std::optional<double> crop_fraction,
                Resampling resampling, OptionalDevice device) {
          return preprocess(image, {size, preset, mean.values, deviation.values, layout,
                                    crop_fraction, resampling, device});
        }),
        "image"_a, "size"_a = nb::none(), nb::kw_only(), "preset"_a = "imagenet",
        "mean"_a = nb::none(), "std"_a = nb::none(), "layout"_a = "nchw",
        "crop_fraction"_a = nb::none(), "resampling"_a = "bilinear", "device"_a = nb::none(),
        "Converts an image to a model's input: a float32 batch of one.");
}

}  // namespace

void bind_files(nb::module_& m) {
  bind_io(m);
  bind_image_files(m);
  bind_image_ops(m);
}

}  // namespace plait::python
