"""Products, factorisations and Fourier transforms."""

import functools

import tensorflow as tf
from building import Size

from ops.declaring import Ops, gradient, ids


def positive_definite(x: tf.Tensor) -> tf.Tensor:
    return tf.matmul(x, x, transpose_b=True) + tf.eye(x.shape[-1], dtype=x.dtype)


def declare(op: Ops, n: Size) -> None:
    left, right, square = (n(30, 300), n(50, 500)), (n(50, 500), n(40, 400)), (n(24, 256),) * 2
    long, batch, order = n(400, 100000), n(20, 2000), n(12, 200)
    for dtype in (tf.float16, tf.bfloat16, tf.float64):
        op(f"matmul_{dtype.name}", tf.matmul, left, right, dtype=dtype)
    op("matmul_tiny", tf.matmul, (n(2, 4),) * 2, (n(2, 4),) * 2)
    op("matmul_odd", tf.matmul, (n(33, 333), n(17, 517)), (n(17, 517), n(27, 271)))
    op("matmul_tall", tf.matmul, (long, 8), (8, 3))
    op("matmul_deep", functools.partial(tf.matmul, transpose_a=True), (long // 2, 20), (long // 2, 24))
    op("matmul_transposed", functools.partial(tf.matmul, transpose_b=True), left, left)
    op("matmul_few_rows", functools.partial(tf.matmul, transpose_b=True), (5, left[1]), (2 * batch, left[1]))
    op("matmul_gradient", gradient(tf.matmul), left, right)
    op("matmul_int32", tf.matmul, ids(9, *square), ids(9, *square))
    op("matmul_complex", tf.matmul, square, square, dtype=tf.complex64)
    op("matvec", tf.linalg.matvec, (batch, n(50, 1500)), (n(50, 1500),))
    op("matvec_short_rows", tf.linalg.matvec, (long // 10, 40), (40,), dtype=tf.float64)
    op("vecmat", tf.matmul, (1, batch), (batch, n(50, 1500)))
    op("outer_product", lambda a, b: tf.tensordot(a, b, 0), (batch // 2,), (n(50, 900),))
    op("batched_3x3", tf.matmul, (10 * batch, 3, 3), (10 * batch, 3, 3))
    op("batched_17x17", tf.matmul, (batch // 2, 17, 17), (batch // 2, 17, 17))
    op("batched_matvec", tf.linalg.matvec, (batch, 12, 12), (batch, 12))
    op("cross", tf.linalg.cross, (long, 3), (long, 3))
    op("bilinear", functools.partial(tf.einsum, "bi,oij,bj->bo"), (order, 50), (30, 50, 60), (order, 60))
    op("pairwise_l1", lambda a: tf.reduce_sum(tf.abs(a[:, None] - a), -1), (left[0], 33))
    op("trace", tf.linalg.trace, (batch, 20, 20))
    op("cholesky", lambda a: tf.linalg.cholesky(positive_definite(a)), (2 * order,) * 2, dtype=tf.float64)
    op("cholesky_batched", lambda a: tf.linalg.cholesky(positive_definite(a)), (batch, 8, 8))
    for name, shape in (
        ("", (order, order)),
        ("_batched", (batch, 4, 4)),
        ("_medium", (batch // 20, 30, 30)),
    ):
        double, sides = functools.partial(op, dtype=tf.float64), (*shape[:-1], 10)
        double(f"solve{name}", lambda a, b: tf.linalg.solve(positive_definite(a), b), shape, sides)
        double(f"inverse{name}", lambda a: tf.linalg.inv(positive_definite(a)), shape)
        double(f"log_determinant{name}", tf.linalg.slogdet, shape)
        double(
            f"triangular{name}",
            lambda a, b: tf.linalg.triangular_solve(positive_definite(a), b),
            shape,
            sides,
        )
    op("least_squares", lambda a, b: tf.linalg.lstsq(a, b, 1.0), (5 * order, 30), (5 * order, 2))
    op("exponential", tf.linalg.expm, (batch // 20, 8, 8))
    op("eigenvalues", lambda a: tf.linalg.eigvalsh(positive_definite(a)), (n(8, 64),) * 2, dtype=tf.float64)
    op("eigenvalues_batched", lambda a: tf.linalg.eigvalsh(positive_definite(a)), (batch, 3, 3))
    op("singular_values", lambda a: tf.linalg.svd(a, compute_uv=False), (n(10, 100), n(6, 60)))
    op("qr", lambda a: tf.abs(tf.linalg.qr(a).r), (order, order // 2))
    op("fft", tf.signal.fft, (n(2, 256), 1024), dtype=tf.complex64)
    op("fft_prime", tf.signal.fft, (n(1, 16), n(101, 1009)), dtype=tf.complex128)
    op("ifft3d", tf.signal.ifft3d, (n(8, 48),) * 3, dtype=tf.complex64)
    op("rfft2d", tf.signal.rfft2d, (n(1, 4), n(24, 240), n(32, 320)))
    op("stft", lambda a: tf.abs(tf.signal.stft(a, 400, 160)), (n(1, 4), n(2000, 48000)))
    op("dct", tf.signal.dct, (batch, 80))
