"""Simulations, solvers and statistics."""

from typing import Any

import keras
import tensorflow as tf
from building import Size, Workload, floats, in_both_sizes, integers, repeat
from keras import layers


def policy_rollout(n: Size) -> Workload:
    policy = keras.Sequential(
        [keras.Input([4]), layers.Dense(64, "tanh"), layers.Dense(64, "tanh"), layers.Dense(1)]
    )

    def step(_: tf.Tensor, state: tf.Tensor, reward: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        _, speed, angle, spin = tf.unstack(state, axis=1)
        force = tf.tanh(policy(state)[:, 0])
        change = tf.stack(
            [speed, force - 0.1 * tf.sin(angle), spin, tf.sin(angle) - force * tf.cos(angle)], 1
        )
        return state + 0.02 * change, reward + tf.cos(angle)

    return lambda state: repeat(100, step, state, tf.zeros(n(1, 32))), lambda: (
        floats(n(1, 32), 4, scale=0.1),
    )


def runge_kutta(n: Size) -> Workload:
    def slope(x: tf.Tensor) -> tf.Tensor:
        return (tf.roll(x, -1, 0) - tf.roll(x, 2, 0)) * tf.roll(x, 1, 0) - x + 8

    def step(_: tf.Tensor, x: tf.Tensor) -> tuple[tf.Tensor]:
        a = slope(x)
        b = slope(x + 0.002 * a)
        c = slope(x + 0.002 * b)
        return (x + 0.004 / 6 * (a + 2 * b + 2 * c + slope(x + 0.004 * c)),)

    return lambda x: repeat(500, step, x), lambda: (floats(n(40, 5000), dtype=tf.float64),)


def conjugate_gradients(n: Size) -> Workload:
    def laplacian(u: tf.Tensor) -> tf.Tensor:
        return 4.5 * u - tf.roll(u, 1, 0) - tf.roll(u, -1, 0) - tf.roll(u, 1, 1) - tf.roll(u, -1, 1)

    def step(_: tf.Tensor, x: tf.Tensor, residual: tf.Tensor, direction: tf.Tensor) -> tuple[tf.Tensor, ...]:
        image, norm = laplacian(direction), tf.reduce_sum(residual**2)
        length = norm / tf.reduce_sum(direction * image)
        residual -= length * image
        return x + length * direction, residual, residual + tf.reduce_sum(residual**2) / norm * direction

    return lambda b: repeat(25, step, tf.zeros_like(b), b, b)[0], lambda: (
        floats(n(23, 203), n(17, 177), dtype=tf.float64),
    )


def metropolis(n: Size) -> Workload:
    data = floats(n(10, 200), 5, dtype=tf.float64)

    def density(means: tf.Tensor) -> tf.Tensor:
        return -tf.reduce_sum(tf.math.log1p(tf.square(data - means[:, None])), [1, 2])

    def step(turn: tf.Tensor, means: tf.Tensor, current: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        proposal = means + 0.05 * tf.random.stateless_normal(
            [8, 5], [turn, 1], dtype=tf.float64, alg="philox"
        )
        proposed = density(proposal)
        draw = tf.random.stateless_uniform([8], [turn, 2], dtype=tf.float64, alg="philox")
        accept = tf.math.log(draw) < proposed - current
        return tf.where(accept[:, None], proposal, means), tf.where(accept, proposed, current)

    return lambda means: repeat(200, step, means, density(means)), lambda: (floats(8, 5, dtype=tf.float64),)


def kalman_filter(n: Size) -> Workload:
    states, sensors = n(6, 40), n(3, 17)
    motion, sensor = 0.9 * tf.eye(states) + floats(states, states, scale=0.01), floats(sensors, states)

    def track(readings: tf.Tensor) -> Any:
        def step(turn: tf.Tensor, mean: tf.Tensor, spread: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            mean, spread = motion @ mean, motion @ spread @ tf.transpose(motion) + 0.1 * tf.eye(states)
            factor = tf.linalg.cholesky(sensor @ spread @ tf.transpose(sensor) + tf.eye(sensors))
            gain = tf.transpose(tf.linalg.cholesky_solve(factor, sensor @ spread))
            return mean + gain @ (readings[turn] - sensor @ mean), spread - gain @ sensor @ spread

        return repeat(100, step, tf.zeros([states, 1]), tf.eye(states))

    return track, lambda: (floats(100, sensors, 1),)


def viterbi(n: Size) -> Workload:
    transitions = floats(45, 45)

    def best_score(emissions: tf.Tensor) -> tf.Tensor:
        return tf.scan(lambda best, now: now + tf.reduce_max(best[:, :, None] + transitions, 1), emissions)[
            -1
        ]

    return best_score, lambda: (floats(120, n(1, 16), 45),)


def nearest_neighbours(n: Size) -> Workload:
    corpus = tf.Variable(tf.math.l2_normalize(floats(n(500, 20000), 96), 1))

    def search(queries: tf.Tensor) -> tf.Tensor:
        return tf.math.top_k(tf.matmul(tf.math.l2_normalize(queries, 1), corpus, transpose_b=True), 10).values

    return search, lambda: (floats(n(1, 24), 96),)


def matrix_factorisation(n: Size) -> Workload:
    users, items = tf.Variable(floats(50000, 32, scale=0.1)), tf.Variable(floats(20000, 32, scale=0.1))

    def step(user: tf.Tensor, item: tf.Tensor, rating: tf.Tensor) -> tf.Tensor:
        left, right = tf.gather(users, user), tf.gather(items, item)
        error = tf.reduce_sum(left * right, 1, keepdims=True) - rating
        users.scatter_sub(tf.IndexedSlices(0.01 * error * right, user))
        items.scatter_sub(tf.IndexedSlices(0.01 * error * left, item))
        return tf.reduce_mean(error**2)

    return step, lambda: (integers(50000, n(32, 1024)), integers(20000, n(32, 1024)), floats(n(32, 1024), 1))


def hamiltonian_chain(n: Size) -> Workload:
    data, chains = floats(n(30, 1000), 12, dtype=tf.float64), n(1, 16)

    def slope(weights: tf.Tensor) -> tf.Tensor:
        density = tf.reduce_sum(tf.math.log_sigmoid(tf.matmul(weights, data, transpose_b=True)))
        return tf.gradients(density - tf.nn.l2_loss(weights), weights)[0]

    def leap(_: tf.Tensor, position: tf.Tensor, momentum: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return position + 0.01 * momentum, momentum + 0.01 * slope(position + 0.01 * momentum)

    def step(turn: tf.Tensor, position: tf.Tensor) -> tuple[tf.Tensor]:
        momentum = tf.random.stateless_normal([chains, 12], [turn, 1], dtype=tf.float64, alg="philox")
        return (repeat(8, leap, position, momentum)[0],)

    return lambda start: repeat(10, step, start), lambda: (floats(chains, 12, dtype=tf.float64),)


def gaussian_process(n: Size) -> Workload:
    count = n(20, 400)

    def gradients(points: tf.Tensor, values: tf.Tensor, scales: tf.Tensor) -> Any:
        scaled = points * tf.exp(0.1 * scales)
        covariance = tf.exp(-tf.reduce_sum(tf.square(scaled[:, None] - scaled), -1))
        factor = tf.linalg.cholesky(covariance + 0.1 * tf.eye(count, dtype=tf.float64))
        fit = tf.nn.l2_loss(tf.linalg.triangular_solve(factor, values))
        return tf.gradients(fit + tf.reduce_sum(tf.math.log(tf.linalg.diag_part(factor))), scales)

    return gradients, lambda: tuple(
        floats(*shape, dtype=tf.float64) for shape in ((count, 4), (count, 1), (4,))
    )


def spectral_fluid(n: Size) -> Workload:
    side = n(16, 128)
    waves = tf.cast((tf.range(side) + side // 2) % side - side // 2, tf.complex64)
    down, across = 1j * waves[:, None], 1j * waves[: side // 2 + 1]
    laplacian = down**2 + across**2 - 1e-3

    def step(_: tf.Tensor, spin: tf.Tensor) -> tuple[tf.Tensor]:
        stream = spin / laplacian
        u, v, dx, dy = (
            tf.signal.irfft2d(f) for f in (down * stream, across * stream, across * spin, down * spin)
        )
        return (spin + 1e-3 * (tf.signal.rfft2d(v * dy - u * dx) + 1e-3 * laplacian * spin),)

    return lambda field: repeat(10, step, tf.signal.rfft2d(field)), lambda: (floats(side, side),)


def wave_equation(n: Size) -> Workload:
    def step(_: tf.Tensor, before: tf.Tensor, now: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        u = tf.pad(now, [[1, 1]] * 3)
        around = u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1] + u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
        return now, 2 * now - before + 0.1 * (around + u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2] - 6 * now)

    return lambda u: repeat(20, step, u, u), lambda: (floats(*[n(10, 70)] * 3),)


def option_pricing(n: Size) -> Workload:
    def price(seed: tf.Tensor, volatility: tf.Tensor) -> Any:
        noise = tf.random.stateless_normal([n(100, 10000), 52], seed, dtype=tf.float64, alg="philox")
        paths = 100 * tf.exp(tf.cumsum(0.001 + 0.03 * tf.sigmoid(volatility) * noise, 1))
        value = tf.reduce_mean(tf.nn.relu(tf.reduce_mean(paths, 1) - 100))
        return value, tf.gradients(value, volatility)

    return price, lambda: (integers(99, 2), floats(dtype=tf.float64))


def quantum_circuit(n: Size) -> Workload:
    qubits = n(5, 16)

    def simulate(state: tf.Tensor, gates: tf.Tensor) -> tf.Tensor:
        for index in range(2 * qubits):
            state = tf.einsum("ij,ajb->aib", gates[index], tf.reshape(state, [2 ** (index % qubits), 2, -1]))
        return tf.abs(tf.reshape(state, [-1]))

    return simulate, lambda: (
        floats(2**qubits, dtype=tf.complex64),
        floats(2 * qubits, 2, 2, dtype=tf.complex64),
    )


def decision_forest(n: Size) -> Workload:
    trees, rows = 50, n(4, 2000)
    features, thresholds, leaves = integers(30, trees, 256), floats(trees, 256), floats(trees, 512)

    def score(x: tf.Tensor) -> tf.Tensor:
        def descend(_: tf.Tensor, node: tf.Tensor) -> tuple[tf.Tensor]:
            values = tf.gather(x, tf.transpose(tf.gather(features, node, batch_dims=1)), batch_dims=1)
            return (
                2 * node
                + tf.cast(tf.transpose(values) > tf.gather(thresholds, node, batch_dims=1), tf.int32),
            )

        return tf.reduce_sum(
            tf.gather(leaves, repeat(8, descend, tf.ones([trees, rows], tf.int32))[0], batch_dims=1), 0
        )

    return score, lambda: (floats(rows, 30),)


def image_warping(n: Size) -> Workload:
    side = n(24, 256)

    def warp(images: tf.Tensor, flow: tf.Tensor) -> tf.Tensor:
        grid = tf.stack(tf.meshgrid(*[tf.range(side, dtype=tf.float32)] * 2, indexing="ij"), -1)
        target = tf.clip_by_value(grid + flow, 0, side - 2)
        corner, (down, across) = tf.cast(target, tf.int32), tf.split(target - tf.floor(target), 2, -1)
        a, b, c, d = (tf.gather_nd(images, corner + step, 1) for step in ([0, 0], [0, 1], [1, 0], [1, 1]))
        return (1 - down) * (a + across * (b - a)) + down * (c + across * (d - c))

    return warp, lambda: (floats(2, side, side, 3), floats(2, side, side, 2))


WORKLOADS = in_both_sizes(
    policy_rollout,
    runge_kutta,
    conjugate_gradients,
    metropolis,
    kalman_filter,
    viterbi,
    nearest_neighbours,
    matrix_factorisation,
    hamiltonian_chain,
    gaussian_process,
    spectral_fluid,
    wave_equation,
    option_pricing,
    quantum_circuit,
    decision_forest,
    image_warping,
)
