"""Renders chat templates, with the filters and functions that transformers gives them."""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from ._core import Error, Tokenizer

try:
    import jinja2
    from jinja2 import ext, nodes, parser, sandbox
except ImportError as error:
    raise ImportError(
        "chat templates need the jinja2 package: pip install 'plait[chat]'", name="jinja2"
    ) from error


class _GenerationTag(ext.Extension):
    """`{% generation %}` marks the assistant's text for training. It renders as its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, source: parser.Parser) -> nodes.Node:
        line = next(source.stream).lineno
        body = source.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: object, ensure_ascii: bool = False, indent: Any = None, **options: Any) -> str:
    """Jinja's own filter sorts keys and escapes HTML, which models were not trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


@functools.lru_cache(maxsize=16)
def _compile(source: str) -> Callable[[Mapping[str, Any]], str]:
    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, ext.loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _raise_exception
    environment.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)
    return environment.from_string(source).render


def apply_chat_template(
    tokenizer: Tokenizer,
    messages: Sequence[Mapping[str, Any]],
    add_generation_prompt: bool,
    tokenize: bool,
    variables: dict[str, Any],
) -> list[int] | str:
    source = variables.pop("chat_template", None) or tokenizer.chat_template
    if source is None:
        raise Error(
            "this tokenizer has no chat template. Load it from the model's folder or GGUF file, "
            "or pass chat_template="
        )
    if not isinstance(messages, Sequence) or not all(isinstance(m, Mapping) for m in messages):
        raise TypeError("messages must be a list of dicts, each with a 'role' and a 'content'")
    context = {
        "messages": [{k: v for k, v in each.items() if v is not None} for each in messages],
        "add_generation_prompt": add_generation_prompt,
        "tools": None,
        "documents": None,
    }
    try:
        text = _compile(source)(context | tokenizer.special_tokens | variables)
    except jinja2.TemplateError as error:
        raise Error(f"the chat template failed: {error}") from error
    if not tokenize:
        return text
    # The template writes the special tokens itself.
    return tokenizer.encode(text, add_special_tokens=False, max_length=0, pad_to=0)
