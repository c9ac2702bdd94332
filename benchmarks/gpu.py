"""Runs the GPU tests, then times fits on one GPU against plain PyTorch on the same card.

    python benchmarks/gpu.py [--scale 0.1] [--no-tests] [WORKLOAD ...]

Our times include standard errors. A peer's time is the shortest, over its precisions and stopping
points, that comes within 0.01 of the best log-likelihood. It has no errors.
"""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT))

import jax
import numpy as np
import pandas as pd
import torch
from workloads import FACTOR_LEVELS

import jaxlogit as jl

CLOSE = 0.01
WORKLOADS = {
    "binary": ("20M x 128", 20_000_000, 128, 2, ()),
    "classes": ("5M x 100, 10 classes", 5_000_000, 100, 10, ()),
    "factors": ("50M rows, 10 numbers, 8 factors", 50_000_000, 10, 2, FACTOR_LEVELS),
}


def make(n_rows, n_columns, n_classes, levels=()):
    """Return float32 columns like those of workloads.py, codes and outcomes, made on the card."""
    torch.manual_seed(0)
    with torch.device("cuda"):
        z = 0.7 * torch.randn(n_rows, n_columns)
        z.addmm_(torch.randn(n_rows, 5), 0.3 * torch.randn(5, n_columns))
        z[:, ::4] = torch.exp(0.7 * z[:, ::4]) - 1.3
        eta = z @ torch.randn(n_columns, n_classes - 1) / n_columns**0.5 - 0.7
        z.add_(torch.randn(n_columns)).mul_(10 ** (3 * torch.rand(n_columns) - 1))
        codes = []
        for count in levels:
            shares = torch.cumsum(1 / (torch.arange(count) + 3.0), 0)
            codes.append(
                torch.searchsorted(shares / shares[-1], torch.rand(n_rows)).clamp(max=count - 1)
            )
            eta += 0.3 * torch.randn(count, 1)[codes[-1]]
        scores = torch.cat([torch.zeros(n_rows, 1), eta], 1)
        y = (scores - torch.empty_like(scores).exponential_().log()).argmax(1)
    return z.cpu().numpy(), [c.short().cpu().numpy() for c in codes], y.int().cpu().numpy()


class TorchModel:
    """Standardised columns with an intercept, and factors by indexing."""

    def __init__(self, X, codes, y, levels, n_classes, dtype):
        X = torch.as_tensor(X, device="cuda")
        self.X = torch.ones(len(X), X.shape[1] + 1, dtype=dtype, device="cuda")
        spread, mean = torch.std_mean(X, 0)
        self.X[:, 1:] = X
        self.X[:, 1:].sub_(mean).div_(spread)
        self.y = torch.as_tensor(y, device="cuda").long()
        self.codes = [torch.as_tensor(c, device="cuda").int() for c in codes]
        self.levels, self.k = levels, n_classes - 1
        self.shape = (self.X.shape[1] + sum(levels), self.k)
        self.starts = np.cumsum([self.X.shape[1], *levels])[:-1].tolist()

    def eta(self, beta):
        eta = self.X @ beta[: self.X.shape[1]]
        for start, count, codes in zip(self.starts, self.levels, self.codes, strict=True):
            eta = eta + beta[start : start + count].index_select(0, codes)
        return eta

    def loss(self, eta):
        if self.k == 1:
            rows = torch.nn.functional.binary_cross_entropy_with_logits(
                eta[:, 0], self.y.to(eta.dtype), reduction="none"
            )
        else:
            scores = torch.nn.functional.pad(eta, (1, 0))
            rows = torch.nn.functional.cross_entropy(scores, self.y, reduction="none")
        return rows.sum(dtype=torch.float64)

    def newton(self):
        beta = torch.zeros(self.shape, dtype=self.X.dtype, device="cuda")
        size = beta.numel()
        for _ in range(15):
            eta = self.eta(beta)
            yield self.loss(eta).item()
            p = torch.softmax(torch.nn.functional.pad(eta, (1, 0)), 1)[:, 1:]
            residual = p - (self.y[:, None] == torch.arange(1, self.k + 1, device="cuda")).to(
                p.dtype
            )
            gradient, hessian = (self._coded if self.codes else self._dense)(p, residual)
            hessian = hessian.double().reshape(size, size)
            hessian += 1e-7 * hessian.diagonal().diag()  # every level has a column
            step = torch.linalg.solve(hessian, gradient.T.double().reshape(-1))
            beta = beta - step.reshape(self.k, -1).T.to(beta.dtype)

    def _dense(self, p, residual):
        X, k, width = self.X, self.k, self.X.shape[1]
        hessian = X.new_zeros(k, width, k, width)
        for a in range(k):
            for b in range(a, k):
                weights = p[:, a] * (float(a == b) - p[:, b])
                hessian[a, :, b] = hessian[b, :, a] = (X * weights[:, None]).T @ X
        return X.T @ residual, hessian

    def _coded(self, p, residual):
        X, width, weights = self.X, self.X.shape[1], p * (1 - p)
        weighted = X * weights
        gradient, hessian = X.new_zeros(self.shape), X.new_zeros(self.shape[0], self.shape[0])
        gradient[:width], hessian[:width, :width] = X.T @ residual, weighted.T @ X
        factors = list(zip(self.starts, self.levels, self.codes, strict=True))
        for i, (start, count, codes) in enumerate(factors):
            own = slice(start, start + count)
            gradient[own, 0] = torch.bincount(codes, residual[:, 0], count)
            hessian[own, :width] = X.new_zeros(count, width).index_add_(0, codes, weighted)
            for other_start, other_count, other in factors[: i + 1]:
                cells = torch.bincount(
                    codes * other_count + other, weights[:, 0], count * other_count
                )
                hessian[own, other_start : other_start + other_count] = cells.reshape(count, -1)
        return gradient, hessian.tril() + hessian.tril(-1).T

    def lbfgs(self):
        beta = torch.zeros(self.shape, dtype=self.X.dtype, device="cuda", requires_grad=True)
        optimiser = torch.optim.LBFGS(
            [beta], max_iter=2000, history_size=20, tolerance_grad=0, tolerance_change=0,
            line_search_fn="strong_wolfe",
        )  # fmt: skip

        def closure():
            optimiser.zero_grad()
            loss = self.loss(self.eta(beta))
            self.watch(loss.item())
            (loss / len(self.y)).backward()
            return loss / len(self.y)

        optimiser.step(closure)


def time_peer(method, arrays, levels, n_classes, dtype, best, limit):
    """Return the seconds until the loss is first within CLOSE of `best`, or None past `limit`."""
    torch.cuda.synchronize()
    started = time.perf_counter()
    model = TorchModel(*arrays, levels, n_classes, dtype)
    # A float32 sum is off by more than CLOSE, so such a run is credited once it stops improving.
    history = []

    def watch(loss):
        history.append((loss, time.perf_counter() - started))
        if (dtype == torch.float64 and loss - best < CLOSE) or history[-1][1] > limit:
            raise StopIteration

    model.watch = watch
    try:
        for loss in model.newton() if method == "newton" else model.lbfgs() or ():
            watch(loss)
    except StopIteration:
        pass
    lowest = min(loss for loss, _ in history)
    if dtype == torch.float64:
        return history[-1][1] if lowest - best < CLOSE else None
    reached = [seconds for loss, seconds in history if loss - lowest < CLOSE]
    return reached[0] if abs(lowest - best) < 2e-8 * best else None


def fastest_peer(arrays, levels, n_classes, best):
    times = {}
    for method in ("newton", "lbfgs"):
        for dtype in (torch.float32, torch.float64):
            limit = min([8.0, *(1.5 * seconds for seconds in times.values())])
            time_peer(method, arrays, levels, n_classes, dtype, best, 0.0)
            if seconds := time_peer(method, arrays, levels, n_classes, dtype, best, limit):
                times[f"{method} {str(dtype)[6:]}"] = seconds
            torch.cuda.empty_cache()
    return min(times.items(), key=lambda item: item[1], default=("none in 8 s", float("nan")))


def time_ours(fit):
    times = []
    for _ in range(6):
        started = time.perf_counter()
        model = fit()
        model.coefficients  # noqa: B018
        times.append(time.perf_counter() - started)
    return times[0], float(np.median(times[1:])), -model.log_likelihood


def ours(key, scale):
    """Return the first call's time, the warm time and the loss, by where the data start."""
    _, n_rows, n_columns, n_classes, levels = WORKLOADS[key]
    X, codes, y = make(int(n_rows * scale), n_columns, n_classes, levels)
    torch.cuda.empty_cache()
    solver = {"device": "gpu"}
    if levels:
        frame = pd.DataFrame({f"x{j}": np.ascontiguousarray(x) for j, x in enumerate(X.T)})
        for j, (count, values) in enumerate(zip(levels, codes, strict=True)):
            frame[f"g{j}"] = pd.Categorical.from_codes(values, range(count))
        frame["y"] = y
        return {"host": time_ours(lambda: jl.fit("y ~ .", frame, solver=solver))}
    results = {"host": time_ours(lambda: jl.fit_arrays(X, y, solver=solver))}
    on_card = jax.block_until_ready(jax.device_put((X, y)))
    return results | {"device": time_ours(lambda: jl.fit_arrays(*on_card))}


def peers(key, scale, sources, best):
    _, n_rows, n_columns, n_classes, levels = WORKLOADS[key]
    X, codes, y = make(int(n_rows * scale), n_columns, n_classes, levels)
    results = {"host": fastest_peer((X, codes, y), levels, n_classes, best)}
    if "device" in sources:
        on_card = torch.as_tensor(X).cuda(), codes, torch.as_tensor(y).cuda()
        results["device"] = fastest_peer(on_card, levels, n_classes, best)
    return results


def alone(function, *arguments):
    """Run in a new process, since neither library gives the card's memory back to the other."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--no-tests", action="store_true")
    arguments = parser.parse_args()
    if not arguments.no_tests:
        tests = "-m pytest -q -n 6 -p no:benchmark tests/test_gpu.py"
        subprocess.run([sys.executable, *tests.split()], cwd=ROOT, check=True)
    print(f"{torch.cuda.get_device_name()}, jax {jax.__version__}, torch {torch.__version__}")
    print("| Work | From | First call, s | Warm, s | Fastest PyTorch | Its time, s | Ratio |")
    for key in arguments.names:
        results = alone(ours, key, arguments.scale)
        others = alone(peers, key, arguments.scale, list(results), results["host"][2])
        for source, (first, warm, _) in results.items():
            peer, seconds = others[source]
            print(
                f"| {WORKLOADS[key][0]} | {source} | {first:.2f} | {warm:.3f} | {peer} "
                f"| {seconds:.3f} | {seconds / warm:.1f}x |",
                flush=True,
            )


if __name__ == "__main__":
    main()
