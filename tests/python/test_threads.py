"""Several threads at once, the pool of workers, and the settings of the process."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import plait
from op_table import assert_close
from processes import run_python


def network(nn):
    return nn.Sequential(
        nn.Conv2d(3, 32, 3, padding=1),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.Conv2d(32, 32, 3, padding=1),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Linear(128, 10),
    ).eval()


@pytest.fixture
def twins(device):
    torch.manual_seed(0)
    theirs, ours = network(torch.nn), network(plait.nn)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def as_model(net):
    return plait.trace(net, plait.zeros((1, 3, 24, 24)), dynamic={"input": [0]})


@pytest.mark.parametrize(
    "wrap", [as_model, plait.compile, lambda net: net], ids=["model", "compiled", "eager"]
)
@pytest.mark.parametrize("threads", [2, 5])
def test_threads_share_one_network(twins, wrap, threads):
    shared = wrap(twins[0])
    batches = [[torch.randn(1 + n % 4, 3, 24, 24) for n in range(24)] for _ in range(threads)]
    together = threading.Barrier(threads)

    def work(inputs):
        # They all meet each new signature at about the same time.
        together.wait()
        return [shared(x) for x in inputs]

    with ThreadPoolExecutor(threads) as pool:
        results = list(pool.map(work, batches))
    for inputs, outputs in zip(batches, results, strict=True):
        for x, y in zip(inputs, outputs, strict=True):
            assert_close(y, twins[1](x), 1e-5)


@pytest.mark.parametrize(
    "wrap", [as_model, plait.compile, lambda net: net], ids=["model", "compiled", "eager"]
)
def test_python_runs_while_a_network_does(twins, wrap):
    run, x = wrap(twins[0]), plait.zeros((8, 3, 24, 24))
    run(x)
    gate, seen = threading.Lock(), []
    gate.acquire()
    other = threading.Thread(target=lambda: seen.append(gate.acquire()))
    interval = sys.getswitchinterval()
    # Python now switches threads only where the GIL is given up freely.
    sys.setswitchinterval(1000)
    try:
        other.start()
        gate.release()
        assert any(run(x) is not None and seen for _ in range(2000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_scopes_and_traces_belong_to_their_thread():
    v = plait.parameter(2.0)

    def elsewhere():
        return plait.is_grad_enabled(), (v * 3).item()

    with ThreadPoolExecutor(1) as pool, plait.no_grad():
        assert plait.compile(lambda: pool.submit(elsewhere).result())() == (True, 6)


def test_any_number_of_workers_gives_the_same_bits_on_each_run():
    outer = plait.get_num_threads()
    x = np.random.default_rng(0).standard_normal((3, 3, 24, 24), "float32")
    with plait.device_scope("cpu"):
        model = as_model(network(plait.nn))
    try:
        for count in [1, 2, 3, 7, 1]:
            plait.set_num_threads(count)
            assert plait.get_num_threads() == count
            assert len({model(x).numpy().tobytes() for _ in range(10)}) == 1
            assert_close(model(x), model.reference(x).numpy(), 1e-5)
    finally:
        plait.set_num_threads(outer)


def run_fresh(source, **options):
    options = {"PLAIT_DEVICE": "cpu", "timeout": 120} | options
    return run_python(f"import os, plait\n{source}", **options)


@pytest.mark.parametrize(
    ("source", "variables", "printed"),
    [
        ("print(plait.get_num_threads())", {"PLAIT_NUM_THREADS": "3"}, "3"),
        (
            "os.environ.pop('PLAIT_NUM_THREADS', None)\n"
            "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
            "print(plait.get_num_threads())",
            {},
            "1",
        ),
        (
            "print(plait.compile(lambda x: x.item())(plait.ones(1)))",
            {"PLAIT_EAGER": "1"},
            "1.0",
        ),
        (
            "x = plait.ones((300, 300)); x @ x\n"
            "if os.fork() == 0: print((x @ x)[0, 0].item())\n"
            "else: assert os.wait()[1] == 0",
            {"PLAIT_NUM_THREADS": "2"},
            "300.0",
        ),
    ],
    ids=["threads", "affinity", "eager", "fork"],
)
def test_a_fresh_process(source, variables, printed):
    assert run_fresh(source, **variables).stdout.strip() == printed


@pytest.mark.parametrize("variable", ["PLAIT_DEVICE", "PLAIT_NUM_THREADS"])
def test_a_wrong_setting_is_an_error(variable):
    source = "plait.ones((300, 300)).sum(); plait.get_num_threads()"
    result = run_fresh(source, status=1, **{variable: "abc"})
    assert "abc" in result.stderr.splitlines()[-1]


def test_workers_that_cannot_start_are_an_error_that_passes():
    stack = 256 << 20
    # There is room for the stacks of two workers.
    program = f"""
import resource, plait
x = plait.ones((300, 300))
x @ x
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + {stack * 5 // 2},) * 2)
for count in (8, 1):
    plait.set_num_threads(count)
    try:
        print((x @ x)[0, 0].item())
    except plait.Error as error:
        print(error)
"""
    options = {"limits": f"-s {stack >> 10}", "PLAIT_NUM_THREADS": 1}
    printed = run_fresh(program, **options).stdout
    assert "cannot start 8 threads" in printed
    assert printed.endswith("300.0\n")


def test_avx512_can_be_switched_off():
    if "AVX-512" not in plait.Device("cpu").description:
        pytest.skip("this CPU has no AVX-512")
    # Weights are packed in whole vectors, so their size tells which kernels run.
    program = """
x = plait.ones((9, 100))
print(plait.trace(plait.nn.Linear(100, 8, bias=False), x).explain(x).weight_bytes)
"""
    sizes = [run_fresh(program, PLAIT_NO_AVX512=switch).stdout for switch in "01"]
    assert [int(size) for size in sizes] == [100 * 16 * 4, 100 * 8 * 4]
