// Datasets and loaders: plait/data.hpp.
#include "plait/data.hpp"

#include <nanobind/stl/pair.h>

#include "enums.hpp"

namespace plait::python {
namespace {

using Path = const std::filesystem::path&;
using Names = std::optional<std::vector<std::string>>;

void bind_dataset(nb::module_& m) {
  nb::class_<Dataset>(m, "Dataset", "Indexed examples, each with inputs and then targets.")
      .def(
          "__init__",
          [](Dataset* self, const nb::args& arrays, const Names& classes) {
            Tensors tensors;
            for (const nb::handle array : arrays) tensors.push_back(borrow_tensor(array));
            new (self) Dataset(tensors, classes.value_or(std::vector<std::string>()));
          },
          "arrays"_a, "classes"_a = nb::none(),
          nb::sig("def __init__(self, *arrays: plait._types.TensorLike, classes: "
                  "collections.abc.Sequence[str] | None = None) -> None"),
          "Example i is row i of each array. Leave them unchanged while the dataset is in use.")
      .def("__len__", &Dataset::size)
      .def_prop_ro("classes", &Dataset::classes)
      .def(
          "read",
          [](const Dataset& self, Arg<Ints> indices, std::optional<std::uint64_t> key) {
            const Ints chosen = indices;
            return as_tuple(without_gil([&] { return self.read(chosen.values(), key); }));
          },
          "indices"_a, "key"_a = nb::none(),
          "The batch of these examples, augmented if there is a key.")
      .def("subset", wrap([](const Dataset& self, const Ints& indices) {
             return self.subset(indices.values());
           }),
           "indices"_a, "The dataset of these examples, in this order.")
      .def("split", &Dataset::split, "fraction"_a, "seed"_a = 0,
           "Holds out a random fraction of the examples: (remaining, held out).");
}

void bind_dataset_sources(nb::module_& m) {
  m.def("load_idx", wrap([](Path path, const std::optional<Device>& device) {
          return load_idx(path, {device});
        }),
        "path"_a, nb::kw_only(), "device"_a = nb::none(),
        "Reads an array in the format of the MNIST files, gzipped or not.");
  m.def("idx_dataset", wrap(&idx_dataset), "inputs"_a, "labels"_a,
        "The examples of two IDX files. Bytes are divided by 255, and images gain a channel axis.");
  m.def("mnist_dataset",
        wrap([](Path folder, bool train) { return mnist_dataset(folder, {train}); }), "folder"_a,
        nb::kw_only(), "train"_a = true,
        "idx_dataset() of the files that MNIST and similar datasets keep in one folder.");
  m.def("image_folder",
        wrap([](Path folder, const Ints& size, ImagePreset preset, const Reals& mean,
                const Reals& deviation, ImageLayout layout, std::optional<double> crop_fraction,
                Resampling resampling, int channels, double crop, bool flip, double brightness,
                double contrast, double saturation, double hue, const Names& classes) {
          return image_folder(folder, {{size, preset, mean.values, deviation.values, layout,
                                        crop_fraction, resampling},
                                       channels,
                                       {crop, flip, brightness, contrast, saturation, hue},
                                       classes.value_or(std::vector<std::string>())});
        }),
        "folder"_a, "size"_a = 224, nb::kw_only(), "preset"_a = "imagenet", "mean"_a = nb::none(),
        "std"_a = nb::none(), "layout"_a = "nchw", "crop_fraction"_a = nb::none(),
        "resampling"_a = "bilinear", "channels"_a = 3, "crop"_a = 1.0, "flip"_a = false,
        "brightness"_a = 0.0, "contrast"_a = 0.0, "saturation"_a = 0.0, "hue"_a = 0.0,
        "classes"_a = nb::none(), "The PNG and JPEG files under one folder for each class.");
}

void bind_loader(nb::module_& m) {
  using Batches = DataLoader::Iterator;
  nb::class_<Batches>(m, "Batches", "The remaining batches of an epoch.")
      .def(
          "__iter__", [](nb::handle self) { return self; },
          nb::sig("def __iter__(self) -> typing.Self"))
      // Keep the GIL, since it stops two threads from advancing the iterator at once.
      .def("__next__", [](Batches& self) {
        if (self == DataLoader::end()) throw nb::stop_iteration();
        const Tensors batch = *self;
        ++self;
        return as_tuple(batch);
      });

  const DataLoaderOptions defaults;
  nb::class_<DataLoader>(m, "DataLoader", "Iterating over it gives one epoch of batches.")
      .def(
          "__init__",
          [](DataLoader* self, const Dataset& dataset, std::int64_t batch_size, bool shuffle,
             bool augment, bool drop_last, int prefetch) {
            new (self) DataLoader(dataset, {batch_size, shuffle, augment, drop_last, prefetch});
          },
          "dataset"_a, "batch_size"_a = defaults.batch_size, nb::kw_only(),
          "shuffle"_a = defaults.shuffle, "augment"_a = defaults.augment,
          "drop_last"_a = defaults.drop_last, "prefetch"_a = defaults.prefetch)
      .def("__len__", &DataLoader::size)
      .def("__iter__", &DataLoader::begin)
      .def("draw_key", &DataLoader::draw_key,
           "A key for epoch(), from the process's random numbers.")
      .def(
          "epoch", &DataLoader::epoch, "key"_a, "first"_a = 0,
          "The epoch whose order and augmentation are determined by `key`, from batch `first` on.");
}

}  // namespace

void bind_data(nb::module_& m) {
  bind_dataset(m);
  bind_dataset_sources(m);
  bind_loader(m);
}

}  // namespace plait::python
