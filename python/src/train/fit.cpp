// plait/fit.hpp and plait/checkpoint.hpp. plait/_fit.py wraps the private names for users.
#include "plait/fit.hpp"

#include <nanobind/stl/function.h>
#include <nanobind/stl/pair.h>

#include "binding.hpp"
#include "plait/checkpoint.hpp"

namespace plait::python {
namespace {

using Path = const std::filesystem::path&;
using OptionalOptimizer = const std::optional<optim::Optimizer>&;
using OptionalSchedule = const std::optional<optim::LRScheduler>&;

using OnBatch = const std::optional<std::function<void(std::int64_t)>>&;

/// Python receives a copy of the Progress, which it may keep, and returns `stop` and `state`.
using PythonHook = std::function<std::pair<bool, TensorMap>(Progress)>;

Callback::Hook adapt(const std::optional<PythonHook>& hook) {
  if (!hook) return {};
  return [call = *hook](Progress& progress) {
    std::tie(progress.stop, progress.state) = call(progress);
  };
}

/// Python runs signal handlers only when asked to, and Ctrl-C should interrupt a long call.
constexpr auto check_signals = [](const auto& /*position*/) {
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
};

void bind_checkpoints(nb::module_& m) {
  m.def("save_checkpoint",
        wrap([](Path path, const nn::Module& model, OptionalOptimizer optimizer,
                OptionalSchedule schedule, const std::optional<TensorMap>& extra) {
          save_checkpoint(path, model, {optimizer, schedule}, extra.value_or(TensorMap()));
        }),
        "path"_a, "model"_a, "optimizer"_a = nb::none(), "schedule"_a = nb::none(), nb::kw_only(),
        "extra"_a = nb::none(),
        "Writes the state of its arguments to one file. `extra` holds any other tensors to save.");
  m.def("load_checkpoint",
        wrap([](Path path, nn::Module& model, OptionalOptimizer optimizer,
                OptionalSchedule schedule) {
          return load_checkpoint(path, model, {optimizer, schedule});
        }),
        "path"_a, "model"_a, "optimizer"_a = nb::none(), "schedule"_a = nb::none(),
        "Restores the state of its arguments, and returns `extra`.");
}

void bind_callbacks(nb::module_& m) {
  nb::class_<Progress>(m, "_Progress")
      .def_ro("epoch", &Progress::epoch)
      .def_ro("epochs", &Progress::epochs)
      .def_ro("step", &Progress::step)
      .def_ro("steps", &Progress::steps)
      .def_ro("scores", &Progress::scores)
      .def_prop_ro("history", [](const Progress& self) { return self.history.columns; })
      .def_prop_ro("state", [](const Progress& self) { return self.state; })
      .def_ro("stop", &Progress::stop)
      .def_ro("rank", &Progress::rank);

  using Hook = const std::optional<PythonHook>&;
  nb::class_<Callback>(m, "_Hooks")
      .def_static(
          "_of",
          [](Hook on_epoch_begin, Hook on_step, Hook on_validation_step, Hook on_epoch_end,
             Hook on_end) {
            return Callback{adapt(on_epoch_begin), adapt(on_step), adapt(on_validation_step),
                            adapt(on_epoch_end), adapt(on_end)};
          },
          "on_epoch_begin"_a.none(), "on_step"_a.none(), "on_validation_step"_a.none(),
          "on_epoch_end"_a.none(), "on_end"_a.none());

  m.def(
      "_early_stopping",
      [](const std::string& monitor, std::int64_t patience, double min_delta,
         std::optional<bool> maximize, bool restore_best_weights) {
        return early_stopping({monitor, patience, min_delta, maximize, restore_best_weights});
      },
      "monitor"_a, "patience"_a, "min_delta"_a, "maximize"_a.none(), "restore_best_weights"_a);
  m.def("_csv_logger", wrap(&csv_logger));
  m.def("_save_csv", wrap([](Path path, const decltype(History::columns)& columns) {
          History{columns}.save_csv(path);
        }));
}

}  // namespace

void bind_fit(nb::module_& m) {
  bind_checkpoints(m);
  bind_callbacks(m);
  m.def("accuracy", wrap(&accuracy), "outputs"_a, "targets"_a,
        "The fraction of correct predictions.");
  m.def("format_confusion_matrix", wrap(&format_confusion_matrix), "matrix"_a,
        "classes"_a = nb::tuple(),
        "The matrix as a table, with each class's recall and precision.");
  m.def("_confusion_matrix",
        wrap([](nn::Module& model, const Dataset& dataset, std::int64_t batch_size,
                const Forward& forward, OnBatch on_batch) {
          return confusion_matrix(model, dataset,
                                  {batch_size, forward, on_batch.value_or(check_signals)});
        }),
        "model"_a, "dataset"_a, "batch_size"_a, "forward"_a, "on_batch"_a.none());

  using Loss = const std::optional<Criterion>&;
  m.def("_evaluate",
        wrap([](nn::Module& model, const Dataset& dataset, Loss loss, const Metrics& metrics,
                std::int64_t batch_size, const Forward& forward, OnBatch on_batch) {
          return evaluate(model, dataset,
                          {loss.value_or(nullptr), metrics, batch_size, forward,
                           on_batch.value_or(check_signals)});
        }),
        "model"_a, "dataset"_a, "loss"_a.none(), "metrics"_a, "batch_size"_a, "forward"_a,
        "on_batch"_a.none());
  m.def(
      "_fit",
      wrap([](nn::Module& model, const optim::Optimizer& optimizer, const Dataset& dataset,
              Loss loss, const Metrics& metrics, const Forward& forward, std::int64_t epochs,
              std::int64_t batch_size, bool shuffle, bool drop_last, int prefetch,
              const std::optional<Dataset>& validation, double validation_split,
              OptionalSchedule schedule, bool schedule_each_step,
              std::optional<double> max_grad_norm,
              const std::optional<std::filesystem::path>& checkpoint, std::int64_t checkpoint_every,
              bool resume, std::vector<Callback> callbacks, bool progress) {
        callbacks.push_back({.on_step = check_signals, .on_validation_step = check_signals});
        return fit(model, optimizer, dataset,
                   {loss.value_or(nullptr), metrics, forward, epochs, batch_size, shuffle,
                    drop_last, prefetch, validation, validation_split, schedule, schedule_each_step,
                    max_grad_norm, checkpoint.value_or(""), checkpoint_every, resume,
                    std::move(callbacks), progress})
            .columns;
      }),
      "model"_a, "optimizer"_a, "dataset"_a, "loss"_a.none(), "metrics"_a, "forward"_a, "epochs"_a,
      "batch_size"_a, "shuffle"_a, "drop_last"_a, "prefetch"_a, "validation"_a.none(),
      "validation_split"_a, "schedule"_a.none(), "schedule_each_step"_a, "max_grad_norm"_a.none(),
      "checkpoint"_a.none(), "checkpoint_every"_a, "resume"_a, "callbacks"_a, "progress"_a);
}

}  // namespace plait::python
