// The input gradient and the weight gradient of convolution. The three ops form a closed family:
// the gradients of each are the other two. The input gradient is also the transposed convolution.
#include "ops/convolution/window.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"
#include "plait/functional.hpp"

namespace plait {
namespace {

Attributes attributes_of(const Window& window, std::int64_t groups, const Shape& result) {
  return {{"groups", groups},
          {"stride", per_axis(window, &WindowAxis::stride)},
          {"dilation", per_axis(window, &WindowAxis::dilation)},
          {"before", per_axis(window, &WindowAxis::before)},
          {"shape", result}};
}

/// A convolution whose result is cropped to exactly the output sizes of `window`.
Tensor forward_convolution(const Tensor& x, const Tensor& weight, const Window& window,
                           std::int64_t groups) {
  Shape padding = per_axis(window, &WindowAxis::before);
  for (const WindowAxis& axis : window) padding.push_back(axis.after);
  const Tensor y = convolution(x, weight, {},
                               {per_axis(window, &WindowAxis::stride), padding,
                                per_axis(window, &WindowAxis::dilation), groups});
  return slice(y, Shape(window.size(), 0), per_axis(window, &WindowAxis::output),
               {.axes = axes_between(2, y.ndim())});
}

/// `x`, with its elements `steps` apart along the spatial axes, and zeros between them.
Tensor spaced(const Tensor& x, const Shape& steps) {
  if (element_count(steps) == 1) return x;
  const Shape all = join_shapes({{1, 1}, steps});
  const Shape none(all.size(), 0);
  return apply(pad_op, {x, scalar_tensor(0, x.dtype())},
               {{"before", none}, {"after", none}, {"step", all}});
}

/// How a transposed convolution's taps are split into phases along each axis.
struct Phases {
  /// The window of the convolution that computes each phase.
  Window window;
  Shape counts;
  /// For each axis, how many of the leading phases have all their taps. The others lack the last
  /// tap.
  Shape full;
  /// The weight's axes whose taps have yet to be reversed.
  Shape unflipped;
};

/// Convolves `dy` with all phases of a weight whose spatial axes are each (taps, phases). The
/// result's channels are (groups, phases..., channels).
Tensor convolve_phases(const Tensor& dy, const Tensor& weight, const Phases& phases,
                       std::int64_t groups) {
  const int axes = static_cast<int>(phases.window.size());
  // [groups, outputs, channels, (taps, phases)...] becomes [(groups, phases..., channels), outputs,
  // taps...].
  Shape split{groups, weight.shape(0) / groups, weight.shape(1)};
  Shape order{0};
  Shape shape{groups * element_count(phases.counts) * weight.shape(1), split[1]};
  for (int i = 0; i < axes; ++i) order.push_back(4 + (2 * i));
  order.insert(order.end(), {2, 1});
  for (int i = 0; i < axes; ++i) {
    split.insert(split.end(), {phases.window[i].size, phases.counts[i]});
    order.push_back(3 + (2 * i));
    shape.push_back(phases.window[i].size);
  }
  const Tensor filters = reshape(permute_dims(reshape(weight, split), order), shape);
  return forward_convolution(dy,
                             phases.unflipped.empty() ? filters : flip(filters, phases.unflipped),
                             phases.window, groups);
}

/// Like convolve_phases(), but phases that lack the last tap get a convolution of their own.
/// Padding them with a zero tap would spread a NaN outside its receptive field.
Tensor convolve_uneven_phases(const Tensor& dy, const Tensor& weight, const Phases& phases,
                              std::int64_t groups) {
  const auto i = std::ranges::mismatch(phases.counts, phases.full).in1 - phases.counts.begin();
  if (i == std::ssize(phases.counts)) return convolve_phases(dy, weight, phases, groups);
  const Shape& shape = weight.shape();
  const std::int64_t taps = phases.window[i].size;
  // Flip before slicing: IREE cannot compile a TOSA export that does them in the other order.
  const Tensor table = flip(reshape(weight, {element_count({shape.begin(), shape.begin() + 2 + i}),
                                             taps, phases.counts[i], -1}),
                            1);
  const std::int64_t outer =
      groups * element_count({phases.counts.begin(), phases.counts.begin() + i});
  const Shape result =
      windowed_shape(dy.shape(0), groups * element_count(phases.counts) * shape[1], phases.window);
  const std::int64_t pixels = element_count({result.begin() + 2, result.end()});

  const auto convolve_some = [&](std::int64_t first, std::int64_t last, std::int64_t size) {
    Phases some = phases;
    some.counts[i] = some.full[i] = last - first;
    std::erase(some.unflipped, 2 + i);
    some.window[i].size = size;
    some.window[i].before -= taps - size;
    Shape own = shape;
    own[2 + i] = size * (last - first);
    const Tensor part =
        reshape(slice(table, {taps - size, first}, {taps, last}, {.axes = {1, 2}}), own);
    return reshape(convolve_uneven_phases(dy, part, some, groups), {result[0], outer, -1, pixels});
  };
  return reshape(concat({convolve_some(0, phases.full[i], taps),
                         convolve_some(phases.full[i], phases.counts[i], taps - 1)},
                        2),
                 result);
}

/// Every `stride`-th pixel of the result uses the same taps. Each such phase is an ordinary
/// convolution of `dy`, and the phases' results are then interleaved.
Tensor transpose_by_phases(Tensor dy, const Tensor& weight, Window window, std::int64_t groups) {
  const int axes = static_cast<int>(window.size());
  const std::int64_t batch = dy.shape(0);
  const std::int64_t channels = weight.shape(1);
  // Phases add channels, which would stop a convolution from being depthwise, and dilation would
  // leave gaps among a phase's taps. In those cases zeros are inserted into `dy` instead, leaving
  // one phase.
  const bool depthwise = channels == 1 && weight.shape(0) == groups;
  Shape dy_steps;
  for (WindowAxis& axis : window) {
    dy_steps.push_back(depthwise || axis.dilation > 1 ? std::exchange(axis.stride, 1) : 1);
    axis.output = ((axis.output - 1) * dy_steps.back()) + 1;
  }
  dy = spaced(dy, dy_steps);

  Window inner;
  Shape phases;
  Shape full_phases;
  std::vector<std::int64_t> weight_pads;
  std::vector<std::int64_t> crops;
  for (const WindowAxis& axis : window) {
    const std::int64_t taps = ceil_div(axis.size, axis.stride);
    const std::int64_t reach = (taps - 1) * axis.dilation;
    phases.push_back(std::min(axis.stride, axis.size));
    full_phases.push_back(axis.size - ((taps - 1) * axis.stride));
    // No phase may need negative padding.
    const std::int64_t first =
        std::min(axis.before / axis.stride, full_phases.back() < phases.back() ? reach - 1 : reach);
    const std::int64_t last = std::max(ceil_div(axis.before + axis.input, axis.stride), first + 1);
    inner.push_back({axis.output, last - first, taps, 1, axis.dilation, reach - first,
                     std::max<std::int64_t>(last - axis.output, 0)});
    weight_pads.insert(weight_pads.begin(), {0, (taps * phases.back()) - axis.size});
    crops.insert(crops.begin(), {(first * axis.stride) - axis.before,
                                 axis.before + axis.input - (last * axis.stride)});
  }

  const Tensor y =
      convolve_uneven_phases(dy, pad(weight, weight_pads),
                             {inner, phases, full_phases, axes_between(2, 2 + axes)}, groups);
  if (std::ranges::all_of(window, [](const WindowAxis& axis) { return axis.stride == 1; }))
    return pad(y, crops);

  // [batch, groups, phases..., channels, pixels...] becomes [batch, (pixels, phases)..., groups,
  // channels].
  const Shape split =
      join_shapes({{batch, groups}, phases, {channels}, per_axis(inner, &WindowAxis::output)});
  Shape order{0};
  Shape shape{batch};
  std::vector<std::int64_t> empty_phases(4, 0);
  for (int i = 0; i < axes; ++i) {
    order.insert(order.end(), {3 + axes + i, 2 + i});
    shape.push_back(inner[i].output * window[i].stride);
    empty_phases.insert(empty_phases.begin() + 4, {0, window[i].stride - phases[i], 0, 0});
  }
  order.insert(order.end(), {1, 2 + axes});
  shape.push_back(groups * channels);
  const Tensor interleaved =
      reshape(pad(permute_dims(reshape(y, split), order), empty_phases), shape);
  return pad(permute_dims(interleaved, join_shapes({{0, axes + 1}, axes_between(1, axes + 1)})),
             crops);
}

Tensor weight_gradient_by_windows(const Call& call) {
  const Shape& shape = call.output().shape();
  const Tensor& dy = call.input(1);
  const int rank = dy.ndim();
  const auto groups = call.attr<std::int64_t>("groups");
  const Tensor windows = extract_windows(call.input(0), window_of_adjoint(call), 0);
  if (shape[1] == 1 && shape[0] == groups) {
    const Shape axes = join_shapes({axes_between(2, rank), {0}});
    const Tensor terms =
        widened(windows) * widened(expand_dims(dy, axes_between(rank, windows.ndim())));
    return reshape(astype(sum(terms, axes, keepdims), dy.dtype()), shape);
  }
  const std::int64_t points = dy.size() / shape[0];
  const Shape order =
      join_shapes({{1}, axes_between(rank, windows.ndim()), {0}, axes_between(2, rank)});
  const Tensor columns = reshape(permute_dims(windows, order), {groups, -1, points});
  return reshape(
      matmul(reshape(transpose(dy, 0, 1), {groups, -1, points}), matrix_transpose(columns)), shape);
}

Shape stated_shape(const Call& call) { return call.ints("shape"); }

Tensor zeros_if_empty(const Call& call) {
  const bool empty =
      call.input(0).size() == 0 || call.input(1).size() == 0 || call.output().size() == 0;
  return empty ? broadcast_to(scalar_tensor(0, call.output().dtype()).to(home_of(call.input(0))),
                              stated_shape(call))
               : Tensor();
}

}  // namespace

Tensor convolution_input_gradient(const Tensor& dy, const Tensor& weight, const Window& window,
                                  std::int64_t groups) {
  const Shape shape =
      windowed_shape(dy.shape(0), weight.shape(1) * groups, window, &WindowAxis::input);
  return apply(convolution_input_gradient_op, {dy, weight}, attributes_of(window, groups, shape));
}

Tensor convolution_weight_gradient(const Tensor& x, const Tensor& dy, const Window& window,
                                   std::int64_t groups) {
  const Shape shape = windowed_shape(dy.shape(1), x.shape(1) / groups, window, &WindowAxis::size);
  return apply(convolution_weight_gradient_op, {x, dy}, attributes_of(window, groups, shape));
}

Window window_of_adjoint(const Call& call) {
  const bool for_input = call.output().node().op == &convolution_input_gradient_op;
  const Shape& x = for_input ? call.ints("shape") : call.shape(0);
  const Shape& weight = for_input ? call.shape(1) : call.ints("shape");
  const Shape& y = call.shape(for_input ? 0 : 1);
  Window window;
  for (std::size_t i = 0; i + 2 < x.size(); ++i) {
    WindowAxis axis{x[i + 2],
                    y[i + 2],
                    weight[i + 2],
                    call.ints("stride")[i],
                    call.ints("dilation")[i],
                    call.ints("before")[i]};
    axis.after = axis.overhang();
    window.push_back(axis);
  }
  return window;
}

const Op convolution_input_gradient_op{
    .name = "convolution_input_gradient",
    .shape = stated_shape,
    .expand = zeros_if_empty,
    .decompose =
        [](const Call& call) {
          return transpose_by_phases(call.input(0), call.input(1), window_of_adjoint(call),
                                     call.attr<std::int64_t>("groups"));
        },
    .gradient = [](const Call& call, const Tensor& dx) -> Tensors {
      const Window window = window_of_adjoint(call);
      const auto groups = call.attr<std::int64_t>("groups");
      return {call.needs(0) ? forward_convolution(dx, call.input(1), window, groups) : Tensor(),
              call.needs(1) ? convolution_weight_gradient(dx, call.input(0), window, groups)
                            : Tensor()};
    },
};

const Op convolution_weight_gradient_op{
    .name = "convolution_weight_gradient",
    .shape = stated_shape,
    .expand = zeros_if_empty,
    .decompose = weight_gradient_by_windows,
    .gradient = [](const Call& call, const Tensor& dw) -> Tensors {
      const Window window = window_of_adjoint(call);
      const auto groups = call.attr<std::int64_t>("groups");
      return {
          call.needs(0) ? convolution_input_gradient(call.input(1), dw, window, groups) : Tensor(),
          call.needs(1) ? forward_convolution(call.input(0), dw, window, groups) : Tensor()};
    },
};

}  // namespace plait
