"""What happens to a process from outside its calls: Ctrl-C, and fork."""

import pytest

from processes import run_python

START = """
import os, signal, threading
import plait

# A shell's background jobs inherit an ignored SIGINT.
signal.signal(signal.SIGINT, signal.default_int_handler)

def press_ctrl_c_soon():
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()

def products(x, count):
    for _ in range(count):
        x = plait.tanh(x @ x)
    return x
"""

# Left alone, each would outlast the time limit of printed_by().
ENDLESS = {
    "a loop": """
count = plait.placeholder("int64", [])
end = plait.while_loop(lambda i: i >= 0, lambda i: i + 1, [count])
call = lambda: plait.Session().run(end, {count: 0})
""",
    "many launches": """
chain, x = plait.compile(lambda x: products(x, 3000)), plait.ones((3000, 3000))
chain.explain(x)
call = lambda: chain(x)
""",
    "one launch": """
q = plait.ones((1, 1, 1 << 20, 16)).clone()
call = lambda: plait.nn.functional.scaled_dot_product_attention(q, q, q)
""",
}


def printed_by(source, **variables):
    variables = {"PLAIT_DEVICE": "cpu"} | variables
    return run_python(START + source, timeout=120, **variables).stdout.splitlines()


@pytest.mark.parametrize("threads", ["1", "2"])
@pytest.mark.parametrize("work", ENDLESS)
def test_ctrl_c_ends_a_long_call_and_plait_goes_on(work, threads):
    program = """
try:
    press_ctrl_c_soon()
    call()
except KeyboardInterrupt:
    print((plait.ones((300, 300)) @ plait.ones((300, 300))).min().item())
"""
    assert printed_by(ENDLESS[work] + program, PLAIT_NUM_THREADS=threads) == ["300.0"]


def test_ctrl_c_leaves_no_update_half_done():
    program = """
x = plait.ones((1000, 1000))
counts = [plait.parameter(0.0) for _ in range(40)]

@plait.compile
def step(x):
    for count in counts:
        x = products(x, 1)
        count.assign(count + x.min())

step(x)
try:
    press_ctrl_c_soon()
    while True:
        step(x)
except KeyboardInterrupt:
    print(len({count.item() for count in counts}))
"""
    assert printed_by(program) == ["1"]


def test_a_program_that_handles_ctrl_c_gets_its_result():
    program = """
presses = []
signal.signal(signal.SIGINT, lambda *_: presses.append(1))
chain, x = plait.compile(lambda x: products(x, 40)), plait.ones((1000, 1000))
chain(x)
press_ctrl_c_soon()
while not presses:
    assert chain(x).min().item() == 1
print(presses)
"""
    assert printed_by(program) == ["[1]"]


@pytest.mark.emulated
def test_after_a_fork_the_cpu_works_and_a_gpu_says_why_not(device):
    program = """
x = plait.ones((300, 300))
model = plait.trace(lambda x: x @ x, x)
model(x)
count = plait.variable([0.0])

@plait.compile
def allocate_and_copy_nothing():
    count.assign(count + 1)

for _ in range(3):
    allocate_and_copy_nothing()
if os.fork() == 0:
    for call in (lambda: model(x).min().item(), allocate_and_copy_nothing):
        try:
            print(call())
        except plait.Error as error:
            print(error)
    print(plait.ones(3, device="cpu").sum().item(), flush=True)
    os._exit(0)
assert os.wait()[1] == 0
print(model(x).min().item())
"""
    *in_child, on_cpu, in_parent = printed_by(program, PLAIT_DEVICE=device)
    for line, result in zip(in_child, ["300.0", "None"], strict=True):
        assert (result if device == "cpu" else f"{device} cannot be used after fork()") in line
    assert (on_cpu, in_parent) == ("3.0", "300.0")


FORKED_EPOCH = """
import sys
from PIL import Image

for label in range(2):
    os.makedirs(f"{FOLDER}/{label}")
    for i in range(10):
        Image.new("RGB", (99, 99), (i, 99 * label, 0)).save(f"{FOLDER}/{label}/{i}.png")
data = plait.image_folder(FOLDER, size=64, flip=True)
loader = plait.DataLoader(data, 2, prefetch=4)
sums = lambda batches: [x.sum().item() for x, _ in batches]
expected = sums(loader.epoch(7))

def fork(in_child):
    if os.fork() == 0:
        sys.exit(in_child())
    print(os.wait()[1], flush=True)

batches = loader.epoch(7)
fork(lambda: 0)
next(batches)
fork(lambda: sums(batches) != expected[1:])
assert sums(batches) == expected[1:]

net = plait.nn.Sequential(plait.nn.Flatten(), plait.nn.LazyLinear(2))
forking = plait.Callback(on_step=lambda now: now.step == 1 and fork(lambda: 0))
plait.fit(net, plait.optim.SGD(net.parameters()), data, batch_size=2, callbacks=[forking])
"""


def test_the_child_of_a_fork_may_end_or_go_on_with_an_epoch(tmp_path):
    program = f"FOLDER = {str(tmp_path)!r}{FORKED_EPOCH}"
    assert printed_by(program, PLAIT_DEVICE="cpu") == ["0"] * 3
