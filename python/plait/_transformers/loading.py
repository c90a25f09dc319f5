"""Chooses a module's graphs, and turns them into one Model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from .._core import Device, Error, Model, language_model, load
from .._types import DTypeLike
from .decoders import causal_decoder, encoder_and_decoder
from .graph import Graph, Tensors, archive_of
from .inputs import usual_inputs
from .patches import constant_rope_length, exportable
from .settings import generation_config


def load_module(module: Any, device: Device | str | None, dtype: DTypeLike | None) -> Model:
    longest = constant_rope_length(module)

    def model_of(graph: Graph) -> Model:
        archive, outputs = archive_of(module, _up_to(longest, graph) if longest else graph)
        # Naming the outputs drops the weights that they do not need.
        return load(archive, device=device, dtype=dtype, outputs=outputs)

    try:
        with exportable(module), torch.no_grad():
            if not module.can_generate():
                return model_of(_forward(module))
            config = generation_config(module, longest)
            if not module.config.is_encoder_decoder:
                return language_model(model_of(causal_decoder(module)), config=config)
            encoder, decoder = map(model_of, encoder_and_decoder(module))
    except Error as error:
        cause = str(error).removeprefix("from_torch: ")
        raise Error(f"from_transformers: {type(module).__name__}: {cause}") from error
    _share_weights(encoder, decoder)
    return language_model(decoder, encoder=encoder, config=config)


def _forward(module: Any) -> Graph:
    has_cache = getattr(module.config, "use_cache", False)
    options = {"return_dict": True} | ({"use_cache": False} if has_cache else {})

    def forward(x: Tensors) -> Tensors:
        return dict(_named_tensors(module.forward(**x, **options)))

    return Graph(usual_inputs(module), forward)


def _named_tensors(value: Any, *path: object) -> Iterator[tuple[str, torch.Tensor]]:
    """Nested names are joined as from_torch() joins them: "hidden_states_2"."""
    if isinstance(value, torch.Tensor):
        yield "_".join(map(str, path)), value
    elif isinstance(value, Mapping | tuple | list):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _named_tensors(item, *path, key)


def _up_to(longest: int, graph: Graph) -> Graph:
    """The graph, with a guard against a text of more tokens."""
    past = next((name for name, x in graph.inputs.items() if "past" in x.shape), None)

    def guarded(x: Tensors) -> Tensors:
        seen = x[past].shape[graph.inputs[past].shape.index("past")] if past else 0
        if "input_ids" in x:
            torch._check(seen + x["input_ids"].shape[1] <= longest)
        return graph.function(x)

    return Graph(graph.inputs, guarded)


def _share_weights(encoder: Model, decoder: Model) -> None:
    """Keeps one copy of each weight that both have, such as the embedding."""
    own = encoder.state_dict()
    shared = {name: weight for name, weight in decoder.state_dict().items() if name in own}
    # While `own` still reads the old values, an assignment shares memory rather than copying.
    encoder.load_state_dict(shared, strict=False)
