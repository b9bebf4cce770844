"""For each model's name on stdin, prints the milliseconds of a step or a token. A number
after the name asks for that many.

With --one-core, this thread takes its turns on the last core, since cores differ by more than what
is measured. A model's first two turns are left out, in which other threads start.

With TORCH_PROFILER set, each turn runs under that, with stacks. Its start and end are not timed."""

import contextlib
import gc
import os
import random
import sys
import time

import torch

TOKENS = 8
STEPS = 4


def gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config()).cuda().eval()
    prompt = torch.arange(16, device="cuda")[None]
    settings = {
        "min_new_tokens": TOKENS,
        "max_new_tokens": TOKENS,
        "do_sample": False,
        "pad_token_id": 0,
    }
    return lambda: model.generate(
        prompt, attention_mask=torch.ones_like(prompt), **settings
    ), TOKENS


def resnet(has_new_data=True):
    import torchvision

    model = torchvision.models.resnet18().cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
    batch, labels = torch.randn(32, 3, 224, 224), torch.arange(32).cuda()
    pinned = batch.pin_memory()

    def train():
        for _ in range(STEPS):
            # New bytes each step, as from a data loader: known ones need not travel or be stored.
            torch.add(batch, random.random() * has_new_data, out=pinned)
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(pinned.cuda(non_blocking=True)), labels)
            loss.backward()
            optimizer.step()
            loss.item()

    return train, STEPS


MODELS = {"gpt2": gpt2, "resnet": resnet, "resnet-one-batch": lambda: resnet(False)}
torch.manual_seed(0)
torch.set_num_threads(1)
loaded, turns, cores = None, 0, os.sched_getaffinity(0)
for line in sys.stdin:
    name, *length = line.split()
    if name != loaded:
        # Dozens of these processes share the GPU's memory.
        loaded, run, turns = name, None, 0
        gc.collect()
        torch.cuda.empty_cache()
        run, units = MODELS[name]()
    repeats = int(length[0]) // units if length else 1
    turns += 1
    if "--one-core" in sys.argv and turns > 2:
        os.sched_setaffinity(0, {max(cores)})
    is_profiled = "TORCH_PROFILER" in os.environ
    with torch.profiler.profile(with_stack=True) if is_profiled else contextlib.nullcontext():
        start = time.perf_counter()
        for _ in range(repeats):
            run()
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
    os.sched_setaffinity(0, cores)
    print(seconds * 1e3 / (units * repeats), flush=True)
