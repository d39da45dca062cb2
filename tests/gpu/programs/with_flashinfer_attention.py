"""Runs FlashInfer's decode attention, checks it against PyTorch's on the CPU, and reports the output."""

import flashinfer
import reporting
import torch

torch.manual_seed(0)
query = torch.randn(8, 64).half()
keys, values = torch.randn(2, 512, 8, 64).half()
output = flashinfer.single_decode_with_kv_cache(*map(reporting.to_gpu, (query, keys, values)))
weights = torch.einsum("hd,nhd->hn", query.float(), keys.float()).div(64**0.5).softmax(dim=1)
reporting.check_output(lambda: output, torch.einsum("hn,nhd->hd", weights, values.float()))
reporting.report(output.tolist())
