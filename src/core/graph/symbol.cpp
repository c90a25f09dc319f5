#include "core/graph/symbol.hpp"

#include "core/graph/dag.hpp"

namespace plait {
namespace {

thread_local SymbolScope* outermost = nullptr;

}  // namespace

GraphRecorder* recorder_of(const Tensors& tensors) {
  for (const Tensor& x : tensors) {
    if (x.defined() && is_symbol(x)) return x.node().symbol->recorder.get();
  }
  return nullptr;
}

SymbolScope::SymbolScope(GraphRecorder* recorder) : recorder(recorder) {
  if (recorder != nullptr && outermost == nullptr) outermost = this;
}

SymbolScope::~SymbolScope() {
  if (outermost == this) outermost = nullptr;
}

SymbolScope* SymbolScope::current() {
  return outermost != nullptr && Trace::current() == nullptr ? outermost : nullptr;
}

}  // namespace plait
