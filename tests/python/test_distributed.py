"""Several ranks under mpirun, against NumPy, PyTorch and one process on the joined batch."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import hosts
import plait
import rank_programs as programs
from plait import distributed, nn, optim

# A job that takes longer hangs.
MOST_SECONDS = 300


class Job:
    def __init__(self, python, folder, *names, device="cpu", fails=False):
        self.folder = folder
        done = subprocess.run(
            [*python, programs.__file__, folder, *names],
            env=os.environ | {"PLAIT_DEVICE": device},
            capture_output=True,
            text=True,
            timeout=MOST_SECONDS,
        )
        self.log = done.stderr
        assert (done.returncode != 0) == fails, self.log

    def results(self, program):
        """A dict for each rank."""
        return [dict(np.load(path)) for path in sorted(self.folder.glob(f"{program}-*.npz"))]


@pytest.fixture(scope="module")
def job_of(tmp_path_factory):
    """All programs of a table in one job, which for 0 ranks has no launcher."""

    @functools.cache
    def job(ranks, device="cpu", table="PROGRAMS"):
        python = hosts.on_this_machine(ranks) if ranks else [sys.executable]
        return Job(python, tmp_path_factory.mktemp("job"), *getattr(programs, table), device=device)

    return job


@pytest.fixture(params=[2, 3])
def ranks(request):
    return request.param


def assert_like_one_process(results, expected):
    """The ranks have the same bits, and those are within 1e-5 of one process's."""
    assert len(results) > 0
    assert results[0].keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(results[0][name], value, atol=1e-5, rtol=0, err_msg=name)
        for other in results[1:]:
            np.testing.assert_array_equal(other[name], results[0][name], err_msg=name)


def assert_collectives(results, ranks):
    assert len(results) == ranks
    for own in results:
        for dtype in (each for each in programs.DTYPES if f"{each} sum" in own):
            arrays = np.stack([programs.own_array(rank, dtype) for rank in range(ranks)])
            expected = {op: getattr(np, op)(arrays, 0).astype(dtype) for op in programs.REDUCTIONS}
            expected["mean"] = arrays.mean(0).astype(dtype if "float" in dtype else "float32")
            expected |= {"broadcast": arrays[-1].T, "gather": np.concatenate(arrays)}
            for name, value in expected.items():
                np.testing.assert_allclose(own[f"{dtype} {name}"], value, rtol=2e-7, strict=True)
        assert own["scalars"].tolist() == list(range(ranks))
        assert own["empty"].shape == (2 * ranks, 0)


@pytest.mark.parametrize("mode", programs.MODES)
@pytest.mark.parametrize("ranks", [0, 2, 3])
def test_collectives_match_numpy(job_of, device, ranks, mode):
    assert_collectives(job_of(ranks, device).results(f"collectives_{mode}"), max(ranks, 1))


def test_collectives_have_the_gradient_of_all_ranks_losses(job_of, ranks):
    factors = sum(range(1, ranks + 1))
    results = job_of(ranks).results("gradients")
    assert [own["reduce"].tolist() for own in results] == [[factors] * 2] * ranks
    assert [own["broadcast"][0] for own in results] == [factors] + [0] * (ranks - 1)
    gathered = np.concatenate([own["gather"] for own in results])
    np.testing.assert_array_equal(gathered, factors * np.arange(2 * ranks))


@pytest.mark.parametrize("mode", programs.MODES)
@pytest.mark.parametrize("loop", programs.LOOPS)
def test_ranks_end_with_the_weights_of_one_process(job_of, device, ranks, loop, mode):
    (expected,) = job_of(0).results(f"{loop}_eager")
    assert_like_one_process(job_of(ranks, device).results(f"{loop}_{mode}"), expected)


def test_ranks_end_with_the_weights_of_pytorch(job_of, ranks):
    layers = torch.nn.Conv2d(2, 4, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(64, 8)
    twin = torch.nn.Sequential(*layers, torch.nn.Tanh(), torch.nn.Linear(8, 3))
    start = programs.weights_of(programs.network(0))
    twin.load_state_dict({name: torch.tensor(x) for name, x in start.items()})
    sgd = torch.optim.SGD(twin.parameters(), lr=0.1, momentum=0.9, weight_decay=0.01)
    images, labels = (torch.tensor(x).split(programs.BATCH) for x in programs.examples())
    for x, y in 3 * [*zip(images, labels, strict=True)]:
        sgd.zero_grad()
        torch.nn.functional.cross_entropy(twin(x), y).backward()
        sgd.step()
    expected = {name: x.numpy() for name, x in twin.state_dict().items()}
    assert_like_one_process(job_of(ranks).results("plain_compiled"), expected)


@pytest.mark.parametrize("counts", [False, True])
@pytest.mark.parametrize("mode", programs.MODES)
@pytest.mark.parametrize("loss", programs.LOSSES)
def test_uneven_batches_accumulate_as_in_pytorch(job_of, ranks, loss, mode, counts):
    twin = torch.nn.Linear(2, 3)
    start = programs.weights_of(programs.line())
    twin.load_state_dict({name: torch.tensor(x) for name, x in start.items()})
    sgd = torch.optim.SGD(twin.parameters(), lr=0.5)
    batches = zip(*(torch.tensor(x).split(4) for x in programs.UNEVEN), strict=True)
    for i, (x, y) in enumerate(batches):
        programs.LOSSES[loss](torch, twin(x), y, twin.weight).backward()
        if i % 2 == 1:
            sgd.step()
            sgd.zero_grad()
    expected = {name: x.numpy() for name, x in twin.state_dict().items()}
    results = job_of(ranks, table="WEIGHTINGS").results(f"{loss}_{mode}_{counts}")
    assert_like_one_process(results, expected)


@pytest.mark.parametrize(
    "program", ["counting_late", *(f"fitted_{loss}" for loss in programs.FITTED_LOSSES)]
)
def test_uneven_batches_give_the_results_of_one_process(job_of, ranks, program):
    (expected,) = job_of(0, table="WEIGHTINGS").results(program)
    assert_like_one_process(job_of(ranks, table="WEIGHTINGS").results(program), expected)


def test_a_gradient_that_a_rank_lacks_counts_as_zero_unless_all_lack_it(job_of, ranks):
    values = [0.5 - (ranks - 1) / 2, 0.5 - 6 / ranks, 1]
    expected = {"values": np.transpose([values, values])}
    assert_like_one_process(job_of(ranks).results("equal_shares"), expected)


def test_buckets_leave_during_the_backward_pass_and_travel_once(job_of):
    names = job_of(2).results("launches")[0]["names"].tolist()
    last_gradient = max(i for i, name in enumerate(names) if "weight_gradient" in name)
    # By 256 bytes, the six parameters make three buckets.
    assert names.count("send") == names.count("receive") == 3
    assert names[:last_gradient].count("send") == 2
    assert "receive" not in names[:last_gradient]


def test_gradients_travel_in_float32_in_mixed_precision(job_of, device):
    expected = {"weight": np.full((2, 2), -257 / 2)}
    assert_like_one_process(job_of(2, device).results("in_half_precision"), expected)


def test_ranks_share_their_random_numbers_but_not_their_dropout_masks(job_of):
    results = job_of(3).results("masks")
    assert len({own["noise"].tobytes() for own in results}) == 1
    assert len({own["mask"].tobytes() for own in results}) == 3
    np.testing.assert_array_equal(results[0]["mask"], job_of(0).results("masks")[0]["mask"])


def test_fit_gives_the_weights_and_history_of_one_process(job_of, device, ranks):
    (expected,) = job_of(0).results("fitted")
    assert_like_one_process(job_of(ranks, device).results("fitted"), expected)


def test_only_rank_0_prints_and_writes(job_of, ranks):
    job = job_of(ranks)
    assert job.log.count("epoch 4/4") == 1
    written = {path.relative_to(job.folder) for path in job.folder.glob("home-*/*")}
    assert written == {Path("home-0", name) for name in ("run.safetensors", "log.csv", "board")}


def test_fit_leaves_all_ranks_with_the_same_lazy_weights_and_statistics(job_of):
    results = job_of(3).results("with_batch_norm")
    assert np.abs(results[0]["1.running_mean"]).min() > 0
    assert_like_one_process(results, results[0])


@pytest.mark.parametrize(
    ("mishap", "before", "after"), [("killed", 3, 2), ("killed", 2, 0), ("stopped", 2, 3)]
)
def test_a_job_resumes_with_another_number_of_ranks(job_of, tmp_path, mishap, before, after):
    Job(hosts.on_this_machine(before), tmp_path, mishap, fails=mishap == "killed")
    job = Job(hosts.on_this_machine(after) if after else [sys.executable], tmp_path, "fitted")
    assert f"after 1 epochs and {2 if mishap == 'killed' else 3} steps" in job.log
    assert_like_one_process(job.results("fitted"), job_of(0).results("fitted")[0])


@pytest.mark.parametrize(
    ("mishap", "message"),
    [
        ("raises", "ZeroDivisionError"),
        ("leaves", "rank 2 cannot exchange data: rank 1 has ended"),
        ("other_size", "must have one size, but have from 5 to 7 elements"),
        ("other_call", "the ranks have made different calls"),
        ("looks_ahead", "parts of different sizes with no backward() between them"),
        ("other_model", "models differ: rank 0 has float32[3, 2] on cpu, and rank"),
    ],
)
def test_ranks_that_are_out_of_step_end_the_job(tmp_path, mishap, message):
    assert message in Job(hosts.on_this_machine(3), tmp_path, mishap, fails=True).log


def test_two_hosts_train_over_tcp(job_of, tmp_path):
    probe = subprocess.run(["unshare", "--net", "--mount", "--uts", "true"], capture_output=True)
    if probe.returncode != 0:
        pytest.skip("this user may not make network namespaces")
    with hosts.on_two_hosts() as python:
        job = Job([*python[:-1], "-x", "PLAIT_DEVICE", python[-1]], tmp_path, "fitted")
    assert len(job.results("fitted")) == 2
    assert_like_one_process(job.results("fitted"), job_of(0).results("fitted")[0])


@pytest.mark.parametrize("kind", ["opencl", "webgpu"])
def test_portable_gpus_exchange_through_the_host(job_of, tmp_path, kind):
    job = Job(hosts.on_this_machine(2), tmp_path, "plain_compiled", device=kind)
    assert_like_one_process(job.results("plain_compiled"), job_of(0).results("plain_eager")[0])


@pytest.mark.skipif(plait.get_device().name != "cuda:0", reason="it needs an NVIDIA GPU")
def test_a_rank_with_a_gpu_of_its_own_uses_nccl(job_of):
    job = job_of(1, "cuda")
    assert job.results("launches")[0]["names"].tolist().count("nccl") == 3
    for mode in programs.MODES:
        assert_collectives(job.results(f"collectives_{mode}"), 1)
        for loop in programs.LOOPS:
            (expected,) = job_of(0).results(f"{loop}_eager")
            assert_like_one_process(job.results(f"{loop}_{mode}"), expected)


MANY_STEPS = """
import plait
from plait import distributed, nn, optim

distributed.init()
net = nn.Sequential(*(nn.Linear(8, 8) for _ in range(6)))
optimizer = distributed.DistributedOptimizer(optim.SGD(net.parameters(), lr=0.01))

@plait.compile
def step(x):
    optimizer.zero_grad()
    loss = plait.mean(net(x) ** 2)
    loss.backward()
    optimizer.step()
    return loss

for _ in range(30):
    print("loss", step(plait.ones((4, 8))).item(), flush=True)
"""


@pytest.mark.skipif(plait.get_device().name != "cuda:0", reason="it needs an NVIDIA GPU")
def test_nccl_runs_inside_the_cuda_graph():
    """NCCL logs each call from the host, and those end once the step has been captured."""
    settings = os.environ | {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "COLL"}
    command = [*hosts.on_this_machine(1), "-c", MANY_STEPS]
    lines = subprocess.check_output(command, env=settings, text=True).splitlines()
    steps = [i for i, line in enumerate(lines) if line.startswith("loss")]
    calls = [i for i, line in enumerate(lines) if "AllReduce" in line]
    assert calls and calls[-1] < steps[5]
    losses = [float(lines[i].split()[1]) for i in steps]
    assert np.all(np.diff(losses) < 0)


def test_a_process_with_no_launcher_is_a_world_of_one():
    distributed.init()
    distributed.barrier()
    assert (distributed.rank(), distributed.local_rank(), distributed.world_size()) == (0, 0, 1)
    optimizer = distributed.DistributedOptimizer(optim.SGD(nn.Linear(1, 1).parameters()))
    assert not optimizer.is_distributed
    assert "libmpi" not in Path("/proc/self/maps").read_text()


def test_tasks_of_srun_that_cannot_find_each_other_are_an_error(monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    with pytest.raises(plait.Error, match=r"srun has started 4 tasks.*--mpi=pmix"):
        distributed.init()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: distributed.broadcast(plait.ones(1), 1), "a world of 1 has no rank 1"),
        (lambda: plait.compile(distributed.barrier)(), "cannot be part of a compiled function"),
        (lambda: distributed.DistributedOptimizer(optim.SGD()), "needs an optimiser with param"),
        (lambda: programs.shared_sgd(nn.Linear(1, 1)).set_examples(-1), "cannot be -1"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(plait.Error, match=message):
        call()
