"""Writes api-cpp.md from the declarations and comments of the public headers.

A `///` comment documents the declaration below it, and the overloads that directly follow that.
A `//` comment is a note on a header, or on a group of declarations.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import tree_sitter_cpp
from tree_sitter import Language, Node, Parser

PAGE = Path(__file__).with_name("api-cpp.md")
INCLUDE = Path(__file__).parents[1] / "include/plait"

# The title of each header, in the order of both API pages.
HEADERS = {
    "tensor.hpp": "The tensor",
    "dtype.hpp": "Dtypes",
    "scalar.hpp": "Scalar arguments",
    "error.hpp": "Errors",
    "device.hpp": "Devices and threads",
    "creation.hpp": "Creating tensors",
    "random.hpp": "Random numbers",
    "elementwise.hpp": "Element-wise ops",
    "activations.hpp": "More activations",
    "reduction.hpp": "Reductions and sorting",
    "manipulation.hpp": "Reshaping, slicing and gathering",
    "indexing.hpp": "NumPy-style indexing",
    "functional.hpp": "Matmul, convolution, pooling, norms and attention",
    "linalg.hpp": "Einsum and cross product",
    "sampling.hpp": "Interpolation and grid sampling",
    "recurrent.hpp": "Recurrent ops",
    "losses.hpp": "Losses",
    "quantization.hpp": "Quantisation",
    "quantizer.hpp": "Quantising a model",
    "autograd.hpp": "Gradients",
    "compile.hpp": "Compiled functions",
    "model.hpp": "Models",
    "generation.hpp": "Generating text",
    "tokenizer.hpp": "Tokenizers",
    "sequence.hpp": "Sequences of tensors",
    "rules.hpp": "Importer rules",
    "io.hpp": "Files",
    "image.hpp": "Images",
    "data.hpp": "Datasets",
    "fit.hpp": "The training loop",
    "checkpoint.hpp": "Checkpoints",
    "graph.hpp": "Graphs",
    "session.hpp": "Sessions",
    "tensorboard.hpp": "TensorBoard",
    "gpu_kernel.hpp": "Custom GPU kernels",
    "custom_device.hpp": "Custom devices",
    "interrupt.hpp": "Interrupting a long call",
    "interop.hpp": "Language bindings and memory sharing",
    "module.hpp": "The base class of layers",
    "nn.hpp": "All layers",
    "nn/options.hpp": "Layer options",
    "nn/containers.hpp": "Containers",
    "nn/linear.hpp": "Linear and embedding layers",
    "nn/convolution.hpp": "Convolution layers",
    "nn/pooling.hpp": "Pooling and upsampling layers",
    "nn/normalization.hpp": "Normalisation layers",
    "nn/activations.hpp": "Activation and dropout layers",
    "nn/recurrent.hpp": "Recurrent layers",
    "nn/transformer.hpp": "Attention and transformer layers",
    "nn/losses.hpp": "Loss modules",
    "nn/init.hpp": "Initialisers",
    "models.hpp": "ResNet and EfficientNet",
    "optim.hpp": "Optimisers, schedules and clipping",
    "distributed.hpp": "Distributed training",
    "plait.hpp": "Everything",
}

TYPES = ("class_specifier", "struct_specifier", "enum_specifier")
# A declaration is shown up to the first of these.
BODIES = (
    "compound_statement",
    "enumerator_list",
    "field_declaration_list",
    "field_initializer_list",
)


@dataclass
class Entry:
    """Declarations that share a comment. A note has no signatures."""

    signatures: list[str]
    comment: list[str]
    name: str = ""
    members: list["Entry"] = field(default_factory=list)
    is_protected: bool = False


def text_of(node: Node) -> str:
    return (node.text or b"").decode()


def descendants(node: Node) -> Iterator[Node]:
    for child in node.named_children:
        yield child
        yield from descendants(child)


def name_of(declaration: Node) -> str:
    """Without the suffix of conv2d and its like, whose forms are documented together."""
    named = (x for x in (declaration, *descendants(declaration)) if x.type == "function_declarator")
    function = next(named, None)
    name = function.child_by_field_name("declarator") if function else None
    return re.sub(r"[123]d$", "", text_of(name)) if name else ""


def entry_of(declaration: Node, comment: list[str]) -> Entry | None:
    """None for a forward declaration, and for one that involves plait's internal types."""
    parts = [declaration, *descendants(declaration)]
    body = next((x for x in parts if x.type in BODIES or x.type == "lambda_expression"), None)
    if body is None and any(x.type in TYPES for x in parts):
        return None
    length = (body.start_byte if body else declaration.end_byte) - declaration.start_byte
    signature = " ".join((declaration.text or b"")[:length].decode().split()).rstrip(" ;=")
    if "detail::" in signature:
        return None
    signature = re.sub(r"\[\[nodiscard]] |\binline ", "", signature)
    if body and body.parent and body.parent.type in TYPES:
        access = "private" if body.parent.type == "class_specifier" else "public"
        return Entry([signature], comment, members=entries_in(body, access))
    return Entry([signature], comment, name_of(declaration))


def entries_in(scope: Node, access: str = "public") -> list[Entry]:
    """The contents of a file, a namespace, a class or an enum."""
    entries: list[Entry] = []
    comment: list[str] = []
    last_row = -2
    for node in scope.named_children:
        text, follows = text_of(node), node.start_point.row == last_row + 1
        last_row = node.end_point.row
        if node.type == "access_specifier":
            access = text
        elif access == "private" or node.type.startswith(("preproc_", "friend_")):
            continue
        elif node.type == "namespace_definition":
            name, body = node.named_children
            entries += [] if text_of(name).endswith("detail") else entries_in(body)
        elif text.startswith("///"):
            comment.append(text[4:])
        elif node.type == "comment":
            if re.match(r"// (namespace|clang-format|NOLINT)", text):
                continue
            if not (follows and entries and not entries[-1].signatures):
                entries.append(Entry([], []))
            entries[-1].comment.append(text[3:])
        else:
            entry, comment = entry_of(node, comment), []
            if entry is None:
                continue
            entry.is_protected = access == "protected"
            is_overload = follows and entries and entry.name and entry.name == entries[-1].name
            if is_overload and not entry.comment and entry.is_protected == entries[-1].is_protected:
                entries[-1].signatures += entry.signatures
            else:
                entries.append(entry)
    return entries


def escaped(line: str) -> str:
    """Keeps Markdown from reading a comment as markup, apart from its code spans and examples."""
    if line.startswith("    "):
        return line
    return re.sub(r"(`[^`]*`)|([<*]|^[-+>#]|(?<=])\()", lambda m: m[1] or f"\\{m[2]}", line)


def markdown(entries: list[Entry], indent: str = "") -> Iterator[str]:
    for entry in entries:
        comment = [escaped(line) for line in entry.comment]
        if not entry.signatures and not indent:
            yield from ["", *comment, ""]
            continue
        label = " (protected)" if entry.is_protected else ""
        # A backslash at the end of a line is a line break.
        heads = [f"`{signature}`{label}\\" for signature in entry.signatures]
        first, *rest = [*heads, *comment] if comment else [*heads[:-1], heads[-1][:-1]]
        yield f"{indent}- {first}"
        yield from (f"{indent}  {line}".rstrip() for line in rest)
        yield from markdown(entry.members, indent + "  ")


def section(header: str) -> str:
    root = Parser(Language(tree_sitter_cpp.language())).parse((INCLUDE / header).read_bytes())
    # The grammar reads the default argument `= {}` as lacking a type, which harms nothing.
    if any(node.is_error for node in descendants(root.root_node)):
        raise SyntaxError(f"cannot parse {header}")
    namespaces = [x for x in root.root_node.children if x.type == "namespace_definition"]
    where = "".join(f", in namespace `{text_of(x.named_children[0])}`" for x in namespaces[-1:])
    body = "\n".join(markdown(entries_in(root.root_node)))
    return f"## {HEADERS[header]}\n\n`#include <plait/{header}>`{where}.\n\n{body}\n"


def anchor(title: str) -> str:
    return re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")


def page() -> str:
    found = {path.relative_to(INCLUDE).as_posix() for path in INCLUDE.rglob("*.hpp")}
    if unlisted := {name for name in found if not name.startswith("detail/")} - HEADERS.keys():
        raise LookupError(f"add {unlisted} to HEADERS")
    rows = [f"| [{title}](#{anchor(title)}) | `{header}` |\n" for header, title in HEADERS.items()]
    body = re.sub(r"\n{3,}", "\n\n", "\n".join(map(section, HEADERS))).rstrip()
    return f"""# The C++ API

Every public declaration in `include/plait/`, with its comment. `docs/api_cpp.py` generates this
page. The contracts also hold for [the Python API](api.md), whose keywords are the fields of the
options structs.

`<plait/plait.hpp>` includes everything. Pass options with designated initialisers, in the order of
their fields: `conv2d(x, w, {{.stride = 2}})`. Failures throw `plait::Error`. An op or a layer
without a comment does what its namesake does in NumPy or PyTorch.

| Section | Header |
|---|---|
{"".join(rows)}
{body}
"""


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
