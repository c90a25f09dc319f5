// plait check: compares the compiled model on its device with the CPU's reference path.
#include <map>

#include "commands.hpp"
#include "report.hpp"

namespace plait::cli {
namespace {

/// A correct deep network accumulates tens of rounding errors. float32 gets a wider margin,
/// because its error comes from the summation order of long sums.
double default_tolerance(DType dtype) {
  const std::map<DType, double> tolerances{
      {DType::float32, 1e-4}, {DType::float16, 2e-2}, {DType::bfloat16, 1e-1}};
  return tolerances.at(dtype);
}

/// The dtype that bounds the model's precision: --dtype, or the dtype of half-precision weights.
DType working_dtype(const Model& model, const Arguments& arguments) {
  for (const Tensor& parameter : model.parameters()) {
    if (bit_width(parameter.dtype()) < bit_width(DType::float32)) return parameter.dtype();
  }
  return arguments.dtype.value_or(DType::float32);
}

}  // namespace

void check(const Arguments& arguments) {
  const Model model = load_model(arguments);
  const Inputs inputs = read_or_draw_inputs(model, arguments);
  const double tolerance =
      arguments.tolerance.value_or(default_tolerance(working_dtype(model, arguments)));
  const auto [error, mismatch] = model.check(values_of(inputs, model), tolerance);
  const bool passed = error <= tolerance;

  Report report(model, arguments);
  report.add_inputs(inputs);
  report["passed"] = passed;
  report["error"] = error;
  report["tolerance"] = tolerance;
  report["first_mismatch"] = mismatch ? to_json(*mismatch) : Json();
  const std::string outcome = fmt::format(
      "the error is {:.2g} of the largest output, and the tolerance is {:g}", error, tolerance);
  if (passed) report.add_section("Agrees with the CPU's reference path: " + outcome, {});
  report.print(arguments);
  if (passed) return;
  fail("{} differs from the CPU's reference path: {}{}", model.device().name(), outcome,
       mismatch ? fmt::format("\n  first in node \"{}\" ({})", mismatch->name, mismatch->op) : "");
}

}  // namespace plait::cli
