"""Every op as a node of a graph, with its gradients, and as TensorFlow's ops and back."""

import pytest

import plait
import test_ops
from graph_rows import SHAPES, RowGraph

each_row = pytest.mark.parametrize("row", test_ops.ROWS, ids=repr)


@each_row
@pytest.mark.parametrize("shapes", SHAPES)
def test_in_a_session(row, shapes, device):
    nodes = RowGraph(row, shapes)
    nodes.check(plait.Session(nodes.graph).run)


@pytest.mark.exporter
@each_row
def test_saved_and_loaded(row, tmp_path):
    nodes = RowGraph(row, "known sizes")
    nodes.graph.save(tmp_path / "row.pb")
    nodes.check(plait.Session(plait.load_graph(tmp_path / "row.pb"), device="cpu").run)
