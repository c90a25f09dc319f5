#include "core/symbol.hpp"

#include "core/dag.hpp"

namespace plait {
namespace {

thread_local SymbolScope* outermost = nullptr;

}  // namespace

Keeper* keeper_of(const Tensors& tensors) {
  for (const Tensor& x : tensors) {
    if (x.defined() && is_symbol(x)) return x.node().symbol->keeper.get();
  }
  return nullptr;
}

SymbolScope::SymbolScope(Keeper* keeper) : keeper(keeper) {
  if (keeper != nullptr && outermost == nullptr) outermost = this;
}

SymbolScope::~SymbolScope() {
  if (outermost == this) outermost = nullptr;
}

SymbolScope* SymbolScope::current() {
  return outermost != nullptr && Trace::current() == nullptr ? outermost : nullptr;
}

}  // namespace plait
