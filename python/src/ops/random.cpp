// The functions of plait/random.hpp.
#include "plait/random.hpp"

#include "core/inplace.hpp"

namespace plait::python {

void bind_random(nb::module_& m) {
  m.def("seed", &seed, "value"_a, "Restarts the process's random numbers.");
  m.def("get_rng_state", &get_rng_state);
  m.def("set_rng_state", &set_rng_state, "state"_a);
  def_creator<plait::rand>(m, "rand", "shape"_a);
  def_creator<randn>(m, "randn", "shape"_a);
  def_creator<uniform>(m, "uniform", "shape"_a, "low"_a = 0.0, "high"_a = 1.0);
  def_creator<normal>(m, "normal", "shape"_a, "mean"_a = 0.0, "std"_a = 1.0);
  def_creator<truncated_normal>(m, "truncated_normal", "shape"_a, "mean"_a = 0.0, "std"_a = 1.0,
                                "low"_a = -2.0, "high"_a = 2.0);
  def_creator<randint>(m, "randint", "low"_a, "high"_a, "shape"_a);
  def_creator<randperm>(m, "randperm", "count"_a);
  m.def(
      "dropout",
      [](Arg<Tensor> x, double p, bool training, bool inplace) -> TensorObject {
        const Tensor result = wrap(&dropout)(x, p, training);
        return inplace && training && p > 0 ? write_in_place(x.object, result) : nb::cast(result);
      },
      "x"_a, "p"_a = 0.5, "training"_a = true, "inplace"_a = false);
}

}  // namespace plait::python
