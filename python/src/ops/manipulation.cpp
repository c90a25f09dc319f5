// The ops of plait/manipulation.hpp and plait/reduction.hpp.
#include "plait/manipulation.hpp"

#include "enums.hpp"
#include "plait/indexing.hpp"
#include "plait/linalg.hpp"
#include "plait/reduction.hpp"

namespace plait::python {

namespace {

void bind_reduction(nb::module_& m) {
  for (const auto& [name, function] : {std::pair{"sum", &sum},
                                       {"prod", &prod},
                                       {"mean", &mean},
                                       {"logsumexp", &logsumexp},
                                       {"max", &max},
                                       {"min", &min},
                                       {"any", &any},
                                       {"all", &all}}) {
    m.def(name, wrap(function), "x"_a, "axis"_a = nb::none(), "keepdims"_a = false);
  }
  for (const auto& [name, function] : {std::pair{"argmax", &argmax}, {"argmin", &argmin}}) {
    m.def(name, wrap(function), "x"_a, "axis"_a = nb::none(), "keepdims"_a = false);
  }
  for (const auto& [name, function] : {std::pair{"var", &var}, {"std", &stddev}}) {
    m.def(name, wrap(function), "x"_a, "axis"_a = nb::none(), "keepdims"_a = false, nb::kw_only(),
          "correction"_a = 0.0);
  }
  for (const auto& [name, function] : {std::pair{"cumulative_sum", &cumulative_sum},
                                       {"cumulative_prod", &cumulative_prod},
                                       {"cumulative_max", &cumulative_max},
                                       {"cumulative_min", &cumulative_min}}) {
    m.def(name, wrap(function), "x"_a, "axis"_a = 0);
  }
  m.def("argsort", wrap(&argsort), "x"_a, "axis"_a = -1, "descending"_a = false);
  m.def("sort", wrap(&sort), "x"_a, "axis"_a = -1, "descending"_a = false);
  m.def(
      "topk",
      [](Arg<Tensor> x, Arg<Ints> k, int axis, bool largest) {
        const TopK top = wrap(&topk)(x, k, axis, largest);
        return nb::module_::import_("plait._types").attr("TopK")(top.values, top.indices);
      },
      "x"_a, "k"_a, "axis"_a = -1, "largest"_a = true,
      nb::sig("def topk(x: plait._types.TensorLike, k: plait._types.Ints, axis: int = -1, largest: "
              "bool = True) -> plait._types.TopK"));
}

}  // namespace

void bind_manipulation(nb::module_& m) {
  bind_reduction(m);
  m.def("shape_of", wrap(&shape_of), "x"_a,
        "The shape as an int64 vector on the CPU. It works where the shape is not known yet.");
  m.def("bitcast", wrap(&bitcast), "x"_a, "dtype"_a,
        "The same bits, read as another dtype of the same width. No gradient passes.");
  m.def("reshape", wrap(&reshape), "x"_a, "shape"_a);
  m.def("flatten", wrap(&flatten), "x"_a, "start_axis"_a = 0, "end_axis"_a = -1);
  m.def("squeeze", wrap(&squeeze), "x"_a, "axis"_a = nb::none());
  m.def("expand_dims", wrap(&expand_dims), "x"_a, "axis"_a = 0);
  m.def("permute_dims", wrap(&permute_dims), "x"_a, "axes"_a = nb::none());
  m.def("transpose", wrap(&transpose), "x"_a, "axis_a"_a, "axis_b"_a);
  m.def("matrix_transpose", wrap(&matrix_transpose), "x"_a);
  m.def("broadcast_to", wrap(&broadcast_to), "x"_a, "shape"_a);
  m.def("expand", wrap(&expand), "x"_a, "shape"_a);
  m.def("unsqueeze", wrap(&unsqueeze), "x"_a, "axis"_a);
  m.def("sum_to_shape", wrap(&sum_to_shape), "x"_a, "shape"_a,
        "Sums over the axes along which `shape` broadcasts to x.");
  m.def("slice",
        wrap([](const Tensor& x, const Ints& starts, const Ints& stops, const Ints& axes,
                const Ints& steps) { return slice(x, starts, stops, {axes, steps}); }),
        "x"_a, "starts"_a, "stops"_a, "axes"_a = nb::none(), "steps"_a = nb::none(),
        "x[start:stop:step] on each of `axes`.");
  m.def("slice_scatter",
        wrap([](const Tensor& x, const Tensor& part, const Ints& starts, const Ints& stops,
                const Ints& axes, const Ints& steps) {
          return slice_scatter(x, part, starts, stops, {axes, steps});
        }),
        "x"_a, "part"_a, "starts"_a, "stops"_a, "axes"_a = nb::none(), "steps"_a = nb::none(),
        "x, with the slice that slice() would read replaced by `part`.");
  m.def("flip", wrap(&flip), "x"_a, "axis"_a = nb::none());
  m.def("unfold", wrap(&unfold), "x"_a, "axis"_a, "size"_a, "step"_a, "dilation"_a = 1);
  m.def("concat", wrap(&concat), "tensors"_a, "axis"_a = 0);
  m.def("stack", wrap(&stack), "tensors"_a, "axis"_a = 0);
  m.def("split", wrap(&split), "x"_a, "sizes"_a, "axis"_a = 0,
        "Cuts `axis` into pieces of the given sizes, which add up to its length.");
  m.def("tile", wrap(&tile), "x"_a, "repetitions"_a);
  m.def("pad", wrap([](const Tensor& x, const Ints& pads, PadMode mode, Scalar value) {
          if (mode != PadMode::constant && value.as<double>() != 0)
            throw Error("pad: a value is only for the mode \"constant\"");
          return pad(x, pads, {mode, value});
        }),
        "x"_a, "pads"_a, "mode"_a = "constant", "value"_a = 0);
  m.def("tril", wrap(&tril), "x"_a, "k"_a = 0);
  m.def("triu", wrap(&triu), "x"_a, "k"_a = 0);
  m.def("take", wrap(&take), "x"_a, "indices"_a, "axis"_a = 0);
  m.def("take_along_axis", wrap(&take_along_axis), "x"_a, "indices"_a, "axis"_a = -1);
  m.def("scatter_add", wrap(&scatter_add), "x"_a, "indices"_a, "updates"_a, "axis"_a = -1,
        "x, plus `updates` at the places that take_along_axis() would read.");
  m.def("put_along_axis", wrap(&put_along_axis), "x"_a, "indices"_a, "updates"_a, "axis"_a = -1,
        "x, with `updates` at the places that take_along_axis() would read. Where an index "
        "repeats, the last wins.");
  m.def("gather", wrap(&gather), "x"_a, "axis"_a, "indices"_a);
  m.def("scatter", wrap(&scatter), "x"_a, "axis"_a, "indices"_a, "updates"_a);
  m.def("dynamic_partition", wrap(&dynamic_partition), "x"_a, "partitions"_a, "num_partitions"_a,
        "For each partition, the slices of x that have its number in `partitions`.");
  m.def("dynamic_stitch", wrap(&dynamic_stitch), "indices"_a, "parts"_a,
        "Slice `indices[i][j...]` of the result is `parts[i][j...]`, and any other is zero.");
  m.def("one_hot", wrap(&one_hot), "labels"_a, "num_classes"_a);
  m.def("nonzero", [](Arg<Tensor> x) { return as_tuple(wrap(&nonzero)(x)); }, "x"_a);
  m.def("cross", wrap(&cross), "a"_a, "b"_a, "axis"_a = -1);
  m.def(
      "einsum",
      [](const std::string& equation, const nb::args& operands) {
        return wrap(&einsum)(equation, {operands});
      },
      nb::sig("def einsum(equation: str, *operands: plait._types.TensorLike) -> Tensor"));
}

}  // namespace plait::python
