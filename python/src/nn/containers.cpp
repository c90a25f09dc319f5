// ModuleList and Sequential, as Python's sequences.
#include "nn/module.hpp"

namespace plait::python {
namespace {

void extend(nn::ModuleList& list, nb::handle modules) {
  for (const nb::handle module : modules) list.append(adopt(module));
}

const nn::NamedModules::value_type& entry_at(const nn::ModuleList& list, std::int64_t index) {
  const std::int64_t size = std::ssize(list.named_children());
  if (index >= size || index < -size) throw nb::index_error("no module has this index");
  return list.named_children()[index < 0 ? index + size : index];
}

/// The modules keep their names, and so their keys in a state dict.
template <class List>
List part_of(const List& list, const nb::slice& slice) {
  const auto [start, stop, step, count] = slice.compute(list.size());
  List part;
  for (std::size_t i = 0; i < count; ++i) {
    const auto& [name, module] = list.named_children()[start + (static_cast<Py_ssize_t>(i) * step)];
    part.register_module(name, module);
  }
  return part;
}

template <class Class>
void bind_subscripts(Class& list) {
  using List = typename Class::Type;
  list.def("__getitem__",
           [](const List& self, std::int64_t index) { return entry_at(self, index).second; })
      .def("__getitem__", &part_of<List>);
}

}  // namespace

void bind_containers(nb::module_& m) {
  using nn::ModuleList, nn::Sequential;
  nb::class_<ModuleList, Module> list(m, "ModuleList");
  bind_subscripts(list);
  list.def(
          "__init__",
          [](ModuleList* self, nb::handle modules) {
            ModuleList made;
            extend(made, modules);
            new (self) ModuleList(made);
          },
          "modules"_a = nb::tuple(),
          nb::sig("def __init__(self, modules: collections.abc.Iterable[Module] = ()) -> None"))
      .def(
          "append", [](ModuleList& self, nb::handle module) { self.append(adopt(module)); },
          "module"_a, nb::sig("def append(self, module: Module) -> None"))
      .def("extend", &extend, "modules"_a,
           nb::sig("def extend(self, modules: collections.abc.Iterable[Module]) -> None"))
      .def("__len__", &ModuleList::size)
      .def(
          "__iter__",
          [](const ModuleList& self) { return nb::iter(nb::cast(unnamed(self.named_children()))); },
          nb::sig("def __iter__(self) -> collections.abc.Iterator[Module]"))
      .def(
          "__setitem__",
          [](nb::pointer_and_handle<ModuleList> self, std::int64_t index, nb::handle module) {
            const std::string name = entry_at(*self.p, index).first;
            set_attribute(self.h, name, module);
          },
          nb::sig("def __setitem__(self, index: int, module: Module, /) -> None"));

  nb::class_<Sequential, ModuleList> sequential(m, "Sequential");
  bind_subscripts(sequential);
  sequential
      .def(
          "__init__",
          [](Sequential* self, const nb::args& modules) {
            Sequential made;
            if (modules.size() == 1 && nb::isinstance<nb::dict>(modules[0])) {
              for (const auto [name, module] : nb::cast<nb::dict>(modules[0]))
                made.register_module(nb::str(name).c_str(), adopt(module));
            } else {
              extend(made, modules);
            }
            new (self) Sequential(made);
          },
          nb::sig("def __init__(self, *modules: Module | dict[str, Module]) -> None"))
      // Calls go through Python, so the value passed from one module to the next need not be a
      // tensor.
      .def(
          "forward",
          [](const Sequential& self, nb::object x) {
            for (const ModulePointer& module : unnamed(self.named_children()))
              x = nb::cast(module)(x);
            return x;
          },
          "x"_a, nb::sig("def forward(self, x: typing.Any) -> typing.Any"));
}

}  // namespace plait::python
