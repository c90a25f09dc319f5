"""Chooses a module's graphs, and turns them into one Model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from .._core import Device, Error, Model, language_model, load
from .._types import DTypeLike
from .decoders import causal_decoder, encoder_and_decoder
from .graph import Archive, Graph, Input, Tensors, archive_of
from .inputs import takes, usual_inputs
from .patches import constant_rope_length, exportable
from .settings import context_length, generation_config


def load_module(module: Any, device: Device | str | None, dtype: DTypeLike | None) -> Model:
    longest = constant_rope_length(module)

    def exported(graph: Graph) -> Archive:
        return archive_of(module, _up_to(longest, graph) if longest else graph)

    def loaded(archive: Archive) -> Model:
        # Naming the outputs drops the weights that they do not need.
        return load(archive.contents, device=device, dtype=dtype, outputs=archive.outputs)

    try:
        with exportable(module), torch.no_grad():
            if not module.can_generate():
                return loaded(exported(_forward(module)))
            if module.config.is_encoder_decoder:
                source, step = encoder_and_decoder(module)
                encoder = loaded(exported(source))
            else:
                encoder, step = None, causal_decoder(module)
            archive = exported(step)
            context = _served_length(archive, context_length(module, longest), step)
            decoder, config = loaded(archive), generation_config(module, context)
    except Error as error:
        cause = str(error).removeprefix("from_torch: ")
        raise Error(f"from_transformers: {type(module).__name__}: {cause}") from error
    if encoder is not None:
        _share_weights(encoder, decoder)
    return language_model(decoder, encoder=encoder, config=config)


def _forward(module: Any) -> Graph:
    has_cache = getattr(module.config, "use_cache", False)
    options = {"return_dict": True} | ({"use_cache": False} if has_cache else {})

    def forward(x: Tensors) -> Tensors:
        return dict(_named_tensors(module.forward(**x, **options)))

    inputs = usual_inputs(module)
    # With a head, such as a classifier, the model makes its decoder's input by itself.
    if takes(module, "decoder_input_ids") and module.base_model is module:
        inputs["decoder_input_ids"] = Input(torch.int64, ("batch", "target"))
    return Graph(inputs, forward)


def _named_tensors(value: Any, *path: object) -> Iterator[tuple[str, torch.Tensor]]:
    """Nested names are joined as from_torch() joins them: "hidden_states_2"."""
    if isinstance(value, torch.Tensor):
        yield "_".join(map(str, path)), value
    elif isinstance(value, Mapping | tuple | list):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _named_tensors(item, *path, key)


def _up_to(longest: int, graph: Graph) -> Graph:
    """The graph, with a guard against a call with more tokens. generate() limits their sum."""

    def guarded(x: Tensors) -> Tensors:
        if "input_ids" in x:
            torch._check(x["input_ids"].shape[1] <= longest)  # type: ignore[no-untyped-call]
        return graph.function(x)

    return Graph(graph.inputs, guarded)


def _served_length(archive: Archive, length: int | None, step: Graph) -> int | None:
    """The context length that a decoder's export serves.

    If the decoder slices a table of that length, torch.export assumes that the slice is not all of
    it, and that the past and the new tokens each take at least two of its rows.
    """
    if length is None:
        return None
    has_past = any("past" in x.shape for x in step.inputs.values())
    for n in (length, length - 1, length - 2):
        calls = [{"past": 0, "new": n}] + [{"past": n - 1, "new": 1}] * has_past
        if all(map(archive.serves, calls)):
            return n
    return length


def _share_weights(encoder: Model, decoder: Model) -> None:
    """Keeps one copy of each weight that both have, such as the embedding."""
    own = encoder.state_dict()
    shared = {name: weight for name, weight in decoder.state_dict().items() if name in own}
    # While `own` still reads the old values, an assignment shares memory rather than copying.
    encoder.load_state_dict(shared, strict=False)
