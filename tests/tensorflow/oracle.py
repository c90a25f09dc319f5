"""Runs a graph in TensorFlow and in plait, by the names of its nodes."""

import contextlib

import numpy as np
import tensorflow as tf
from google.protobuf import text_format

import plait

v1 = tf.compat.v1


@contextlib.contextmanager
def new_graph(version=2):
    """With the variables and the control flow of that version of TensorFlow."""
    (v1.enable_control_flow_v2 if version == 2 else v1.disable_control_flow_v2)()
    try:
        with tf.Graph().as_default() as graph:
            v1.get_variable_scope().set_use_resource(version == 2)
            yield graph
    finally:
        v1.enable_control_flow_v2()


def imported(graph, folder, suffix=".pb"):
    tf.io.write_graph(graph, str(folder), f"graph{suffix}", as_text=suffix == ".pbtxt")
    return plait.load_graph(folder / f"graph{suffix}")


def session_of(path):
    """TensorFlow's, for a GraphDef."""
    definition = v1.GraphDef()
    if path.suffix == ".pb":
        definition.ParseFromString(path.read_bytes())
    else:
        text_format.Parse(path.read_text(), definition)
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(definition, name="")
    return v1.Session(graph=graph)


def names(nodes):
    return tf.nest.map_structure(lambda node: node.name, nodes)


def assert_same(ours, theirs, tolerance=1e-5):
    """`tolerance` is a share of each result's largest magnitude."""
    for found, wanted in zip(tf.nest.flatten(ours), tf.nest.flatten(theirs), strict=True):
        # For the name of an op, TensorFlow gives nothing, and plait its first output.
        if wanted is None:
            continue
        found, wanted = np.asarray(found), np.asarray(wanted)
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind != "f":
            np.testing.assert_array_equal(found, wanted)
            continue
        scale = np.abs(wanted).max(initial=0.1, where=np.isfinite(wanted))
        np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance * scale)


class Twins:
    """A session of each library. Every run is made in both, and must give the same."""

    def __init__(self, theirs, graph):
        self.theirs, self.ours = theirs, plait.Session(graph)

    def run(self, fetches, feeds=None, tolerance=1e-5):
        expected = self.theirs.run(fetches, feeds)
        assert_same(self.ours.run(fetches, feeds), expected, tolerance)
        return expected
