"""plait behind the `onnx` package's back-end interface. The module itself serves as a Backend."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

import plait


def _device_name(device: str) -> str:
    """ONNX writes "CPU" and "CUDA:1". plait's own names work too."""
    return device.lower()


def _to_numpy(value: plait.Tensor | list[plait.Tensor] | None) -> Any:
    if isinstance(value, plait.Tensor):
        # onnx has imported ml_dtypes, which teaches NumPy the dtypes that it lacks.
        return np.array(value.numpy(), np.dtype(str(value.dtype)))
    return value if value is None else [_to_numpy(item) for item in value]


class BackendRep(base.BackendRep):
    def __init__(self, model: plait.Model) -> None:
        self.model = model

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes one array, a list in the order of the inputs, or a dict.

        Returns a tuple that can also be indexed by name.
        """
        with plait.no_grad():
            if isinstance(inputs, Mapping):
                results = self.model(**inputs)
            else:
                results = self.model(*(inputs if isinstance(inputs, Sequence) else [inputs]))
        names = [spec.name for spec in self.model.outputs]
        outputs = base.namedtupledict("Outputs", names)
        return outputs(*map(_to_numpy, results if len(names) > 1 else [results]))


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """The keywords `dtype`, `inputs`, `outputs` and `shapes` are those of plait.load()."""
        options = {
            key: kwargs[key] for key in kwargs.keys() & {"dtype", "inputs", "outputs", "shapes"}
        }
        return BackendRep(
            plait.load(model.SerializeToString(), device=_device_name(device), **options)
        )

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Uses the op's newest version, unless the keyword `opset_version` is given."""
        names = [name for name in node.input if name]
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        graph = onnx.helper.make_graph(
            [node],
            node.op_type,
            [_declaration(name, value) for name, value in given.items()],
            [onnx.ValueInfoProto(name=name) for name in node.output if name],
        )
        version = kwargs.get("opset_version", 1 if node.domain else onnx.defs.onnx_opset_version())
        model = onnx.helper.make_model(
            graph, opset_imports=[onnx.helper.make_opsetid(node.domain, version)]
        )
        return cls.prepare(model, device).run(given)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        name = _device_name(device)
        return any(name in (each.name, each.name.partition(":")[0]) for each in plait.devices())


def _declaration(name: str, value: Any) -> onnx.ValueInfoProto:
    is_list = isinstance(value, list)
    item = np.asarray(value[0] if is_list else value)
    code = onnx.helper.np_dtype_to_tensor_dtype(item.dtype)
    if is_list:
        return onnx.helper.make_tensor_sequence_value_info(name, code, None)
    return onnx.helper.make_tensor_value_info(name, code, item.shape)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
