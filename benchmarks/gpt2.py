"""For each line on stdin, prints the milliseconds that GPT-2 takes to generate a token."""

import os
import sys
import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel

TOKENS = 8

torch.manual_seed(0)
model = GPT2LMHeadModel(GPT2Config()).cuda().eval()
prompt = torch.arange(16, device="cuda")[None]
# Cores differ by more than what is measured, so every process takes its turns on the same one.
os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
for _ in sys.stdin:
    start = time.perf_counter()
    model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        min_new_tokens=TOKENS,
        max_new_tokens=TOKENS,
        do_sample=False,
        pad_token_id=0,
    )
    torch.cuda.synchronize()
    print((time.perf_counter() - start) * 1e3 / TOKENS, flush=True)
