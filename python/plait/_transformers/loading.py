"""Chooses a module's graphs, and turns them into one Model."""

from __future__ import annotations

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
        return dict(module.forward(**x, **options))

    return Graph(usual_inputs(module), forward)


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
    theirs = decoder.state_dict()
    own = encoder.state_dict()
    for name in own.keys() & theirs.keys():
        # A variable whose old value is still being read takes over the memory of the new one.
        encoder.find_variable(name).assign(theirs[name])
