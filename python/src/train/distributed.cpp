// plait/distributed.hpp.
#include "plait/distributed.hpp"

#include "binding.hpp"

namespace plait::python {

template <>
inline constexpr std::array enum_names<distributed::ReduceOp>{"sum", "mean", "max", "min", "prod"};

void bind_distributed(nb::module_& m) {
  using distributed::DistributedOptimizer;
  const nb::call_guard<nb::gil_scoped_release> releases_gil;
  m.def("init", wrap(&distributed::init),
        "Joins the other ranks. Without a launcher, the world size is 1.");
  m.def("rank", wrap(&distributed::rank));
  m.def("world_size", wrap(&distributed::world_size));
  m.def("local_rank", wrap(&distributed::local_rank),
        "This process's index among the ranks on its machine.");
  m.def("barrier", wrap(&distributed::barrier));
  m.def("all_reduce", wrap(&distributed::all_reduce), "x"_a, "op"_a = "sum",
        R"(Combines the ranks' tensors by "sum", "mean", "max", "min" or "prod".)");
  m.def("broadcast", wrap(&distributed::broadcast), "x"_a, "src"_a = 0,
        "The tensor of rank `src`.");
  m.def("all_gather", wrap(&distributed::all_gather), "x"_a,
        "The ranks' tensors in order, joined along the first axis.");
  m.def("broadcast_state", wrap(&distributed::broadcast_state), "module"_a, "src"_a = 0,
        "Copies the module's parameters and buffers from rank `src` to all ranks.");

  nb::class_<DistributedOptimizer, optim::Optimizer>(
      m, "DistributedOptimizer",
      "Starts every rank from the parameters of rank 0, and averages their gradients.")
      .def(
          "__init__",
          [](DistributedOptimizer* self, const optim::Optimizer& optimizer,
             std::size_t bucket_bytes) {
            new (self) DistributedOptimizer(optimizer, {bucket_bytes});
          },
          "optimizer"_a, nb::kw_only(),
          "bucket_bytes"_a = distributed::DistributedOptions().bucket_bytes, releases_gil)
      .def("shard", &DistributedOptimizer::shard, "loader"_a,
           "A loader of this rank's shard of each batch. Gradients are weighted by shard size.")
      .def("set_examples", &DistributedOptimizer::set_examples, "count"_a, releases_gil,
           "Weights this rank's gradients as means over `count` examples.")
      .def("average_gradients", &DistributedOptimizer::average_gradients, releases_gil,
           "Replaces each gradient by its average, as step() and clipping do by themselves.");
}

}  // namespace plait::python
