// Matmuls, norms and attention. Their options are in PyTorch's order.
#include "binding.hpp"
#include "plait/activations.hpp"

namespace plait::python {
namespace {

void bind_norms(nb::module_& m) {
  m.def("layer_norm",
        wrap([](const Tensor& x, const Tensor& weight, const Tensor& bias, int axis, double eps) {
          return layer_norm(x, weight, bias, {axis, eps});
        }),
        "x"_a, "weight"_a = nb::none(), "bias"_a = nb::none(), nb::kw_only(), "axis"_a = -1,
        "eps"_a = NormOptions{}.eps, "Normalises over the axes from `axis` on.");
  m.def("rms_norm", wrap([](const Tensor& x, const Tensor& weight, int axis, double eps) {
          return rms_norm(x, weight, {axis, eps});
        }),
        "x"_a, "weight"_a = nb::none(), nb::kw_only(), "axis"_a = -1, "eps"_a = NormOptions{}.eps,
        "Divides by the root mean square over the axes from `axis` on.");
  m.def("batch_norm",
        wrap([](const Tensor& x, const Tensor& mean, const Tensor& variance, const Tensor& weight,
                const Tensor& bias, bool training, double momentum, double eps) {
          return batch_norm(x, mean, variance, weight, bias, {training, momentum, eps});
        }),
        "x"_a, "running_mean"_a.none(), "running_var"_a.none(), "weight"_a = nb::none(),
        "bias"_a = nb::none(), "training"_a = false, "momentum"_a = BatchNormOptions{}.momentum,
        "eps"_a = BatchNormOptions{}.eps);
  m.def("group_norm", wrap(&group_norm), "x"_a, "num_groups"_a, "weight"_a = nb::none(),
        "bias"_a = nb::none(), "eps"_a = NormOptions{}.eps);
  m.def("instance_norm",
        wrap([](const Tensor& x, const Tensor& mean, const Tensor& variance, const Tensor& weight,
                const Tensor& bias, bool use_input_stats, double momentum, double eps) {
          return instance_norm(x, mean, variance, weight, bias, {use_input_stats, momentum, eps});
        }),
        "x"_a, "running_mean"_a = nb::none(), "running_var"_a = nb::none(), "weight"_a = nb::none(),
        "bias"_a = nb::none(), "use_input_stats"_a = true,
        "momentum"_a = InstanceNormOptions{}.momentum, "eps"_a = InstanceNormOptions{}.eps);
}

}  // namespace

void bind_functional(nb::module_& m) {
  bind_norms(m);
  for (const auto& [name, function] :
       {std::pair{"softmax", &softmax}, {"log_softmax", &log_softmax}, {"glu", &glu}}) {
    m.def(name, wrap(function), "x"_a, "axis"_a = -1);
    m.def(name, wrap(function), "x"_a, nb::kw_only(), "dim"_a);
  }
  m.def("matmul", wrap(&matmul), "a"_a, "b"_a);
  m.def("dot", wrap(&dot), "a"_a, "b"_a, "matmul(), for vectors and matrices only.");
  m.def("linear", wrap(&linear), "x"_a, "weight"_a, "bias"_a = nb::none());
  m.def("embedding", wrap(&embedding), "indices"_a, "weight"_a, "padding_idx"_a = nb::none());
  m.def("scaled_dot_product_attention",
        wrap([](const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask,
                double dropout_p, bool is_causal, std::optional<double> scale) {
          return scaled_dot_product_attention(query, key, value,
                                              {mask, is_causal, scale, dropout_p});
        }),
        "query"_a, "key"_a, "value"_a, "attn_mask"_a = nb::none(), "dropout_p"_a = 0.0,
        "is_causal"_a = false, nb::kw_only(), "scale"_a = nb::none());
}

}  // namespace plait::python
