"""Pieces of the programs that several tests run."""

from support.harness import MODELS

JIT_MODELS = [
    "scripted.pt", "traced_baked_device.pt", "scripted_literal_device.pt", "traced_gru.pt", "frozen_conv.pt",
    "optimized_conv.pt",
]  # fmt: skip

# torch 2.16 has these functions only in its private modules.
CHECK_OUTPUTS = f"""
import io, json, pathlib, pickle, torch
from torch.jit._serialization import load
expected = json.load(open("{MODELS}/expected.json"))
def check(name, model, device="cpu"):
    want = torch.tensor(expected["outputs"][name])
    for _ in range(3):
        got = model(torch.tensor(expected["input"], device=device))
        assert got.dtype == want.dtype and got.device.type == device, name
        assert torch.allclose(got.cpu(), want, atol=1e-4 if device == "cpu" else 1e-2), name
"""

GPU_CODE = """
import os, torch
from typing import List, Optional, Tuple
from torch.jit._script import script
from torch.jit._serialization import load, save
from torch.jit._async import fork, wait
def helper(x):
    return x + torch.ones(2, device="cuda:1")
def ones(pair: Tuple[torch.device, int]):
    return torch.ones(pair[1], device=pair[0])
@script
class Holder:
    def __init__(self, device: torch.device):
        self.device = device
class Inner(torch.nn.Module):
    def forward(self, x):
        return x.cuda().half()
class Hidden(torch.nn.Module):
    devices: List[torch.device]
    def __init__(self):
        super().__init__()
        self.inner, self.name, self.note = Inner(), "cuda:0", "cuda:0"
        self.devices, self.holder = [torch.device("cuda:0")], Holder(torch.device("cuda", 1))
    def forward(self, x, turns: int):
        for turn in range(turns):
            if turn % 2 == 0:
                x = helper(x)
            else:
                x = x + torch.ones(2, device=torch.device("cuda:{}".format(turn)))
        x = x.to(self.name) + torch.ones(2, device=self.devices[0]) + torch.ones(2, device=self.holder.device)
        return wait(fork(helper, x)) + torch.zeros(2, pin_memory=True).pin_memory()
    @torch.jit.export
    def other(self, x):
        return self.inner(x), self.note, 'torch.device("cuda:0")'
    @torch.jit.export
    def by_default(self, one: torch.device = torch.device("cuda"), two: Optional[torch.device] = torch.device("cuda:1")):
        return torch.ones(1, device=one) + torch.ones(1, device=two)
    @torch.jit.export
    def in_a_tuple(self):
        return ones((torch.device("cuda"), 2)).sum()
def check_hidden(model):
    assert model.by_default().item() == model.in_a_tuple().item() == 2
    assert model(torch.zeros(2), 3).tolist() == [6, 6]
    half, note, text = model.other(torch.zeros(2))
    assert (half.dtype, note, text) == (torch.float16, "cuda:0", 'torch.device("cuda:0")')
    assert model.devices == [torch.device("cpu")]
    os._exit(0)  # the thread of a `fork` can abort the interpreter's shutdown, with or without the guard
"""

TRAINS_SEEDED = """
import sys, warnings, torch
from torch.jit._script import script
warnings.simplefilter("always")
device, how = {device!r}, {how!r}
torch.manual_seed(0)
net = torch.nn.Sequential(
    torch.nn.Linear(8, 16), torch.nn.BatchNorm1d(16), torch.nn.GELU(), torch.nn.Dropout(0.2), torch.nn.Linear(16, 1),
).to(device)
step = net if how == "eager" else script(net) if how == "scripted" else torch.compile(net, fullgraph=True)
optimizer = torch.optim.Adam(net.parameters())
for _ in range(6):
    optimizer.zero_grad()
    step(torch.randn(4, 8, device=device)).square().mean().backward()
    optimizer.step()
print([each.tolist() for each in net.state_dict().values()], torch.rand(2), torch.rand(2, device=device))
if how == "compiled":
    print(dict(torch._dynamo.utils.counters["graph_break"]))
"""
