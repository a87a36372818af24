"""Top eigenpairs, kept with the run so that a new radius or grid need not find them again."""

from contextlib import suppress
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError

from labcore.analysis.subject import Subject
from labcore.landscape.results import Eigenpairs, Trace
from labcore.store.files import write_bytes

_LARGEST_KEPT_BYTES = 128 * 2**20


def top_eigenpairs(subject: Subject, k: int) -> Eigenpairs:
    """Kept for each `k` apart, so that no answer depends on what was asked before."""
    path = subject.run.results.tensor_path(subject.key("eigenpairs", k=k))
    with suppress(OSError, SafetensorError, KeyError):
        kept = safetensors.torch.load(path.read_bytes())
        values, vectors, residuals = (
            kept[name].to(subject.device) for name in ("values", "vectors", "residuals")
        )
        return Eigenpairs(values, vectors, residuals, bool(kept["converged"]), products=0)
    top = subject.hessian.top(k)
    if top.vectors.nbytes <= _LARGEST_KEPT_BYTES:
        tensors = {name: getattr(top, name) for name in ("values", "vectors", "residuals")}
        tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
        tensors["converged"] = torch.tensor(top.converged, device="cpu")
        write_bytes(path, safetensors.torch.save(tensors), durable=False)
    return top


def curvature_fields(top: Eigenpairs, trace: Trace) -> dict[str, Any]:
    return {
        "eigenvalues": top.values.tolist(),
        "residuals": top.residuals.tolist(),
        "converged": bool(top.converged),
        "trace": trace.value,
        "trace_stderr": trace.stderr,
    }
