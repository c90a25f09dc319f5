"""Writes api.md from the built package. A name of `plait` goes under its C++ header's title."""

import ast
import enum
import inspect
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType, WrapperDescriptorType
from typing import Any, NamedTuple

import plait
from api_cpp import HEADERS, INCLUDE, anchor
from plait import distributed, nn, onnx_backend, optim

PAGE = Path(__file__).with_name("api.md")

# The names that C++ lacks, or spells differently.
PYTHON_ONLY = {
    "device.hpp": "device_scope",
    "creation.hpp": "asarray from_dlpack",
    "reduction.hpp": "std",
    "autograd.hpp": "detect_anomaly enable_grad no_grad",
    "model.hpp": "from_keras from_torch from_transformers",
    "data.hpp": "Batches",
    "quantizer.hpp": "QuantizedLayer",
    "graph.hpp": "AUTO_REUSE add_to_collection case control_dependencies get_collection "
    "name_scope variable_scope",
}
MODULES = [nn, nn.functional, nn.init, nn.utils, optim, optim.lr_scheduler]
MODULES += [distributed, onnx_backend]


class Entry(NamedTuple):
    name: str
    # The parameters of each overload, in brackets. An attribute has none.
    overloads: tuple[str, ...] = ()
    doc: str = ""
    members: tuple["Entry", ...] = ()


def first_line(doc: str | None) -> str:
    """The first line, extended to the end of its sentence."""
    line, _, rest = inspect.cleandoc(doc or "").partition("\n")
    if line.endswith(".") or not rest:
        return line
    return line + " " + re.split(r"(?<=\.)\s", " ".join(rest.split()))[0]


def without_types(definition: str) -> str:
    function = ast.parse(f"def f{definition[definition.index('(') :]}: ...").body[0]
    assert isinstance(function, ast.FunctionDef)
    for each in ast.walk(function.args):
        if isinstance(each, ast.arg):
            each.annotation = None
    return f"({re.sub(r'^(self|cls)(, /)?(, |$)', '', ast.unparse(function.args))})"


def function_entry(name: str, function: Any) -> Entry:
    if not hasattr(function, "__nb_signature__"):
        parameters = inspect.signature(function).parameters.values()
        untyped = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
        overload = without_types(str(untyped))
        return Entry(name, (overload,), first_line(function.__doc__))
    overloads, docs = [], []
    for definition, doc, defaults in function.__nb_signature__:
        # nanobind writes \N for default number N, and \=N for one that is source text already.
        for number, value in reversed([*enumerate(defaults or ())]):
            definition = definition.replace(f"\\={number}", str(value))
            definition = definition.replace(f"\\{number}", repr(value))
        overloads.append(without_types(definition))
        docs.append(first_line(doc))
    return Entry(name, tuple(dict.fromkeys(overloads)), max(docs, key=len))


def class_entry(name: str, cls: type) -> Entry:
    if issubclass(cls, enum.Enum):
        return Entry(name, (), first_line(cls.__doc__))
    # The members of a private base are shown as the class's own.
    own: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        if base is cls or base.__name__.startswith("_"):
            own |= dict.fromkeys(vars(base).get("__annotations__", ())) | dict(vars(base))
    members = [member_entry(key, own[key]) for key in sorted(own) if not key.startswith("_")]
    # A bound class with no constructor has a slot wrapper in its place.
    has_constructor = "__init__" in own and not isinstance(own["__init__"], WrapperDescriptorType)
    overloads = function_entry(name, own["__init__"]).overloads if has_constructor else ()
    doc = "" if (cls.__doc__ or "").startswith(f"{name}(") else first_line(cls.__doc__)
    return Entry(name, overloads, doc, tuple(members))


def member_entry(name: str, member: Any) -> Entry:
    if isinstance(member, property):
        return Entry(name, (), function_entry(name, member.fget).doc)
    member = getattr(member, "__func__", member)
    return function_entry(name, member) if callable(member) else Entry(name)


def entry(name: str, value: Any) -> Entry:
    return class_entry(name, value) if isinstance(value, type) else member_entry(name, value)


def is_from_plait(value: Any) -> bool:
    """False for what a module has merely imported from elsewhere."""
    origin = getattr(value, "__self__", value)
    return str(getattr(origin, "__module__", "plait")).startswith("plait")


def public_names(module: ModuleType) -> dict[str, Any]:
    found = {name: getattr(module, name) for name in getattr(module, "__all__", dir(module))}
    return {
        name: value
        for name, value in sorted(found.items())
        if not name.startswith("_") and not isinstance(value, ModuleType) and is_from_plait(value)
    }


def header_of(name: str, value: Any, sources: dict[str, str]) -> str:
    if isinstance(value, plait.DType):
        return "dtype.hpp"
    for header, names in PYTHON_ONLY.items():
        if name in names.split():
            return header
    stem = re.sub(r"[123]d$", "", name)
    declaration = rf"^(class|struct|enum class) {name}\b[^;]*$|^\w[^(=\n]* ({name}|{stem})\("
    for header, source in sources.items():
        if re.search(declaration, source, re.MULTILINE):
            return header
    raise LookupError(f"no header declares {name}: add it to PYTHON_ONLY")


def bullets(entries: Iterable[Entry], indent: str = "") -> Iterator[str]:
    """Entries that differ only in name share an item, and so do all members with no docstring."""
    alike: dict[Entry, list[str]] = defaultdict(list)
    for each in entries:
        alike[each._replace(name="")].append(each.name)
    bare = []
    for shared, names in alike.items():
        calls = " or ".join(f"`{names[-1]}{overload}`" for overload in shared.overloads or [""])
        head = " ".join([*(f"`{name}`" for name in names[:-1]), calls])
        if shared.doc or shared.members:
            yield item(f"{head}: {shared.doc}" if shared.doc else head, indent)
            yield from bullets(shared.members, indent + "  ")
        elif indent:
            bare.append(head)
        else:
            yield item(head, indent)
    if bare:
        yield item("; ".join(bare), indent)


def item(text: str, indent: str) -> str:
    # A line that began with one of these signs would open a list.
    unbroken = re.sub(r" (?=[*+-])", "\0", text)
    lines = textwrap.wrap(unbroken, 116, break_on_hyphens=False, break_long_words=False)
    return f"{indent}- " + f"\n{indent}  ".join(lines).replace("\0", " ")


def module_section(module: ModuleType) -> str:
    names = public_names(module)
    parent = optim if module is optim.lr_scheduler else plait
    own = {n: v for n, v in names.items() if v is not getattr(parent, n, None)}
    lines = [*bullets(entry(name, value) for name, value in own.items())]
    if shared := names.keys() - own.keys():
        listed = " ".join(f"`{name}`" for name in sorted(shared))
        lines.append(item(f"As in `{parent.__name__}`: {listed}", ""))
    return f"## {module.__name__}\n\n{first_line(module.__doc__)}\n\n" + "\n".join(lines)


def page() -> str:
    sources = {header: (INCLUDE / header).read_text(encoding="utf-8") for header in HEADERS}
    topics: dict[str, list[Entry]] = {header: [] for header in HEADERS}
    for name, value in public_names(plait).items():
        topics[header_of(name, value, sources)].append(entry(name, value))

    titled = {HEADERS[header]: entries for header, entries in topics.items() if entries}
    sections = [f"### {title}\n\n" + "\n".join(bullets(each)) for title, each in titled.items()]
    body = "\n\n".join([*sections, *map(module_section, MODULES)])
    contents = [
        "- [plait](#plait)",
        *(f"  - [{title}](#{anchor(title)})" for title in titled),
        *(f"- [{module.__name__}](#{anchor(module.__name__)})" for module in MODULES),
    ]
    links = "\n".join(contents)
    return f"""# The Python API

Every public name, with its signature. `docs/api.py` generates this page, and the package's stubs
have the types. Names that are listed side by side share the signature of the last.
[The C++ API](api-cpp.md) states the full contract of each function that both languages have:
Python's keywords are the fields of its options struct.

{links}

## plait

{body}
"""


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
