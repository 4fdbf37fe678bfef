"""The whitening matrix."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np
from scipy import linalg
from scipy.linalg import blas

from tinykiln.base.errors import InputError
from tinykiln.base.notices import warn
from tinykiln.ir.tensor import Array
from tinykiln.preprocess.feature_moments import MANY_FEATURES

MAX_FEATURES = 16_384
BYTES_PER_ENTRY = 24

# In float32 the matrix is off by about 5e-8 of its largest entry for each unit of this ratio
# between the largest eigenvalue and λ.
FLOAT32_CONDITION = 500
SUBSPACE = 64
ROUNDS = 9
SETTLED = 1e-5


def check_size(features: int) -> None:
    """Refuse a matrix that would not fit, before any data is read."""
    needed, memory = BYTES_PER_ENTRY * features**2, _memory_bytes()
    if features > MAX_FEATURES or needed > memory:
        raise InputError(
            f'The step "zca" needs a {features:,} x {features:,} matrix, and {needed / 1e9:,.1f} '
            f"GB of memory to fit it. The limit is {MAX_FEATURES:,} features, and this machine "
            f"has {memory / 1e9:,.1f} GB. Put a resize, crop or grayscale step before it."
        )


def _memory_bytes() -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for container_limit in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", container_limit).read_text()))
    return min(limits)


def whitening_matrix(second_moment: Array, regularization: float) -> tuple[Array, Array]:
    """(C + λI)^(-1/2) in float32, and C's eigenvalues, largest first.

    C is the upper triangle of `second_moment`, which is in Fortran order and is overwritten.
    """
    features = len(second_moment)
    ridge = regularization * np.trace(second_moment) / features
    if features >= MANY_FEATURES:
        values, vectors, next_value = _leading_pairs(second_moment)
        if next_value < FLOAT32_CONDITION * ridge:
            return _whiten_in_float32(second_moment, ridge, values, vectors)
    values, vectors = _decompose(second_moment)
    usable = values + ridge > values[-1] * features * np.finfo(np.float64).eps
    if not usable.all():
        warn(
            f"ZCA: the training samples do not vary in {np.sum(~usable)} of {features} "
            "directions, which are set to zero. A larger regularization keeps them."
        )
    gains = np.zeros(features)
    gains[usable] = (values[usable] + ridge) ** -0.25
    vectors *= gains
    half = vectors.astype(np.float32)
    return half @ half.T, values[::-1]


def _decompose(matrix: Array) -> tuple[Array, Array]:
    values, vectors = linalg.eigh(
        matrix, lower=False, overwrite_a=True, check_finite=False, driver="evd"
    )
    return np.maximum(values, 0, dtype=np.float64), vectors


def _leading_pairs(matrix: Array) -> tuple[Array, Array, float]:
    """The eigenpairs that a few rounds of subspace iteration settle, and the next eigenvalue."""
    image = np.random.default_rng(0).standard_normal((len(matrix), SUBSPACE))
    for _ in range(ROUNDS):
        basis = linalg.qr(image, mode="economic", check_finite=False)[0]
        image = blas.dsymm(1.0, matrix, basis)
    values, rotation = linalg.eigh(basis.T @ image)
    values, rotation = values[::-1], rotation[:, ::-1]
    vectors = basis @ rotation
    is_settled = np.linalg.norm(image @ rotation - vectors * values, axis=0) < SETTLED * values
    count = int(np.argmin([*is_settled[:-1], False]))
    return values[:count], vectors[:, :count], values[count]


def _whiten_in_float32(
    matrix: Array, ridge: float, top_values: Array, top_vectors: Array
) -> tuple[Array, Array]:
    """Twice as fast. Its error grows with the largest eigenvalue, so those are taken out first."""
    count = len(top_values)
    if count:
        # (I - QQᵀ) C (I - QQᵀ), as one symmetric update.
        update = blas.dsymm(1.0, matrix, top_vectors) - top_vectors * top_values / 2
        blas.dsyr2k(-1.0, update, top_vectors, beta=1.0, c=matrix, overwrite_c=True)
    matrix /= ridge
    values, half = _decompose(matrix.astype(np.float32, order="F"))
    values *= ridge
    half *= ((values + ridge) ** -0.25).astype(np.float32)
    whitening = half @ half.T
    # The directions taken out were whitened as if their eigenvalues were 0.
    excess = (top_vectors * np.sqrt(ridge**-0.5 - (top_values + ridge) ** -0.5)).astype(np.float32)
    whitening -= excess @ excess.T
    return whitening, np.concatenate([top_values, values[count:][::-1]])
