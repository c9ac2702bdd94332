"""Compiles the kernels for a GPU, with or without a card, and checks their temporary memory.

    pip install "jax[cuda13]" && python benchmarks/gpu_memory.py

Each kernel has to stay within the scratch memory that it was sized for.
"""

import os

# Both the tuning and the check of the libraries would need the card.
os.environ["XLA_FLAGS"] = "--xla_gpu_autotune_level=0"
os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"

from functools import partial

import jax
import numpy as np
from jax.experimental import topologies

from jaxlogit.core import kernels, terms
from jaxlogit.core.chunks import Chunk, ColumnTransform
from jaxlogit.core.job import Job, Order
from jaxlogit.core.matrix import DesignShape
from jaxlogit.likelihoods import logit, multinomial, ordinal
from jaxlogit.likelihoods.family import Family

H100 = """
gpu_device_info {
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 core_count: 132 fpus_per_core: 128
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800 clock_rate_ghz: 1.98
  device_memory_size: 84978434048 cuda_compute_capability { major: 9 }
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
}
platform_name: "CUDA" dnn_version_info { major: 9 minor: 7 } device_description_str: "H100"
"""
CAPACITY = 2**20
LEVELS = 50
# The name, the family, and the numbers of dense columns and of factors.
MODELS = [
    ("128 numbers", Family(logit), 128, 0),
    ("40 numbers, 7 classes", Family(multinomial, 7), 40, 0),
    ("100 numbers, 10 classes", Family(multinomial, 10), 100, 0),
    ("10 numbers, 8 factors", Family(logit), 10, 8),
    ("10 numbers, 4 factors, 4 classes", Family(multinomial, 4), 10, 4),
    ("20 numbers, 12 ordered classes", Family(ordinal, 12), 20, 0),
]


def temporary_bytes(device, family, n_numbers, n_factors, scratch_bytes):
    """Return what XLA sets aside for an exact pass over one chunk."""

    def array(*shape, dtype=np.float64):
        return jax.ShapeDtypeStruct(
            shape, dtype, sharding=jax.sharding.SingleDeviceSharding(device)
        )

    width = 1 + n_numbers + LEVELS * n_factors
    shape = DesignShape(width, 1 + n_numbers, n_factors, range(0))
    job = Job(terms.log_likelihood, family, Order.EXACT, shape, scratch_bytes)
    chunk = Chunk(
        extent=array(2, dtype=np.int32),
        dense=array(CAPACITY, n_numbers, dtype=np.float32),
        index=array(n_factors, CAPACITY, dtype=np.uint16) if n_factors else None,
        values=None,
        y=array(CAPACITY, dtype=np.int8),
        weights=array(CAPACITY),
        offset=None,
        columns={},
        clusters=None,
        row_major=True,
    )
    transform = ColumnTransform(array(n_numbers), array(1 + n_numbers, dtype=np.int32), None)
    ancillary = array(family.n_ancillary) if family.n_ancillary else None
    arguments = terms.Arguments(array(width, family.n_predictors), ancillary)
    kernel = jax.jit(partial(kernels.add_chunk.__wrapped__, job, None))
    return (
        kernel.lower(chunk, (transform, arguments)).compile().memory_analysis().temp_size_in_bytes
    )


def main():
    topology = topologies.get_topology_desc("H100", "cuda", target_config=H100, topology="1x1x1")
    budgets, exceeded = (2**28, 2**30, 2**33), False
    print("| Model |", " | ".join(f"MB used of {budget >> 20:,}" for budget in budgets), "|")
    print("|---" * (1 + len(budgets)) + "|")
    for name, *model in MODELS:
        with jax.enable_x64():
            used = [temporary_bytes(topology.devices[0], *model, budget) for budget in budgets]
        print(f"| {name} |", " | ".join(f"{size >> 20:,}" for size in used), "|", flush=True)
        exceeded |= any(np.greater(used, budgets))
    if exceeded:
        raise SystemExit("A kernel takes more than its scratch memory.")


if __name__ == "__main__":
    main()
