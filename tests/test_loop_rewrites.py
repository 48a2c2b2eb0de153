"""Loops whose work is moved before or after them still give eager's values and gradients."""

import pytest
import tensorflow as tf

from support import check, noise


def scanned(xs, w, u, reverse=False):
    return tf.scan(lambda h, x: tf.tanh(x @ w + h @ u + u[0]), xs, tf.zeros([2, 9]), reverse=reverse)


def counted(step, start=0, stop=6):
    def loop(xs, w, u):
        body = lambda t, h: (t + 1, tf.tanh(step(xs, w, t) + h @ u))  # noqa: E731
        return tf.while_loop(lambda t, _: t < stop, body, (start, tf.ones([2, 9])), maximum_iterations=6)[1]

    return loop


LOOPS = {
    "forward": scanned,
    "reversed": lambda *args: scanned(*args, reverse=True),
    "indexed": counted(lambda xs, w, t: xs[t] @ w),
    "indexed_from_the_end": counted(lambda xs, w, t: xs[5 - t] @ w),
    "some_rows": counted(lambda xs, w, t: xs[t] @ w, start=1, stop=4),
    "repeated_rows": counted(lambda xs, w, t: xs[t // 2] @ w),
    "gathered": counted(lambda xs, w, t: xs[0] @ w + tf.gather(w, [t % 3, 2])),
    "mapped": lambda xs, w, u: tf.map_fn(lambda x: tf.nn.softmax(tf.concat([x @ w, u[:1]], 0) @ u), xs),
    "mapped_pairs": lambda xs, w, u: tf.map_fn(lambda x: tf.transpose(x @ w) @ (x @ w) * u, xs),
}


@pytest.mark.parametrize("name", LOOPS)
def test_values_and_gradients(name):
    def function(*inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            result = LOOPS[name](*inputs)
            loss = tf.reduce_sum(tf.sin(result))
        return result, [tf.convert_to_tensor(slope) for slope in tape.gradient(loss, inputs)]

    check(function, noise(6, 2, 5), 0.3 * noise(5, 9), 0.3 * noise(9, 9), slack=5)
