// The initialisers of plait/nn/init.hpp.
#include "plait/nn/init.hpp"

#include "binding.hpp"

namespace plait::python {

namespace init = nn::init;

template <>
inline constexpr std::array enum_names<init::FanMode>{"fan_in", "fan_out"};

namespace {

template <Tensor (*draw)(const Tensor&, const init::KaimingOptions&)>
Tensor kaiming(const Tensor& tensor, double a, init::FanMode mode,
               const std::string& nonlinearity) {
  return draw(tensor, {a, mode, nonlinearity});
}

}  // namespace

void bind_init(nb::module_& m) {
  m.def("constant_", wrap(&init::constant_), "tensor"_a, "val"_a);
  m.def("zeros_", wrap(&init::zeros_), "tensor"_a);
  m.def("ones_", wrap(&init::ones_), "tensor"_a);
  m.def("uniform_", wrap(&init::uniform_), "tensor"_a, "a"_a = 0.0, "b"_a = 1.0);
  m.def("normal_", wrap(&init::normal_), "tensor"_a, "mean"_a = 0.0, "std"_a = 1.0);
  m.def("trunc_normal_", wrap(&init::trunc_normal_), "tensor"_a, "mean"_a = 0.0, "std"_a = 1.0,
        "a"_a = -2.0, "b"_a = 2.0);
  m.def("calculate_gain", &init::calculate_gain, "nonlinearity"_a, "param"_a = 0.01);
  m.def("xavier_uniform_", wrap(&init::xavier_uniform_), "tensor"_a, "gain"_a = 1.0);
  m.def("xavier_normal_", wrap(&init::xavier_normal_), "tensor"_a, "gain"_a = 1.0);
  for (const auto& [name, function] :
       {std::pair{"kaiming_uniform_", &kaiming<init::kaiming_uniform_>},
        {"kaiming_normal_", &kaiming<init::kaiming_normal_>}}) {
    m.def(name, wrap(function), "tensor"_a, "a"_a = 0.0, "mode"_a = "fan_in",
          "nonlinearity"_a = "leaky_relu");
  }
}

}  // namespace plait::python
