"""Loads, writes and runs neural networks, on the CPU or a GPU."""

import importlib as _importlib
import types as _modules

from . import _pickling as _pickling
from . import distributed as distributed
from . import nn as nn
from . import optim as optim
from ._autograd import custom_function as custom_function
from ._autograd import gradcheck as gradcheck
from ._autograd import jacobian as jacobian
from ._compile import CompiledFunction as CompiledFunction
from ._compile import compile as compile
from ._compile import trace as trace
from ._core import *  # noqa: F403
from ._fit import Callback as Callback
from ._fit import History as History
from ._fit import Progress as Progress
from ._fit import confusion_matrix as confusion_matrix
from ._fit import csv_logger as csv_logger
from ._fit import early_stopping as early_stopping
from ._fit import evaluate as evaluate
from ._fit import fit as fit
from ._graph import AUTO_REUSE as AUTO_REUSE
from ._graph import add_to_collection as add_to_collection
from ._graph import case as case
from ._graph import cond as cond
from ._graph import control_dependencies as control_dependencies
from ._graph import get_collection as get_collection
from ._graph import get_variable as get_variable
from ._graph import gradients as gradients
from ._graph import group as group
from ._graph import name_scope as name_scope
from ._graph import variable_scope as variable_scope
from ._graph import while_loop as while_loop
from ._keras import from_keras as from_keras
from ._rules import register_keras_rule as register_keras_rule
from ._rules import register_onnx_rule as register_onnx_rule
from ._rules import register_tensorflow_rule as register_tensorflow_rule
from ._rules import register_torch_rule as register_torch_rule
from ._scopes import detect_anomaly as detect_anomaly
from ._scopes import device_scope as device_scope
from ._scopes import enable_grad as enable_grad
from ._scopes import no_grad as no_grad
from ._session import Session as Session
from ._session import SummaryWriter as SummaryWriter
from ._session import tensorboard_logger as tensorboard_logger
from ._torch import from_torch as from_torch
from ._transformers import from_transformers as from_transformers
from ._types import DType as DType
from ._types import TopK as TopK

__version__ = "0.1.0"

bool = DType.bool
uint8 = DType.uint8
uint16 = DType.uint16
uint32 = DType.uint32
uint64 = DType.uint64
int8 = DType.int8
int16 = DType.int16
int32 = DType.int32
int64 = DType.int64
float16 = DType.float16
bfloat16 = DType.bfloat16
float32 = DType.float32
float64 = DType.float64
int4 = DType.int4
uint4 = DType.uint4
int2 = DType.int2
uint2 = DType.uint2
float8_e4m3fn = DType.float8_e4m3fn
float8_e4m3fnuz = DType.float8_e4m3fnuz
float8_e5m2 = DType.float8_e5m2
float8_e5m2fnuz = DType.float8_e5m2fnuz
float8_e8m0fnu = DType.float8_e8m0fnu
float6_e2m3fn = DType.float6_e2m3fn
float6_e3m2fn = DType.float6_e3m2fn
float4_e2m1fn = DType.float4_e2m1fn


def __getattr__(name: str) -> _modules.ModuleType:
    # It needs the onnx package, so it is imported on first use.
    if name == "onnx_backend":
        return _importlib.import_module("plait.onnx_backend")
    raise AttributeError(f"module 'plait' has no attribute {name!r}")
