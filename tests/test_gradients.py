"""A tape outside a compiled function, whose backward pass is compiled too."""

import pytest
import tensorflow as tf

import xlarun
from support import Counted, assert_same, noise

WEIGHTS = tf.Variable(noise(3, 3))


@tf.custom_gradient
def clipped(x):
    return x * 1, lambda dy: tf.clip_by_value(dy, -0.1, 0.1)


def dense(x):
    return tf.tanh(x @ WEIGHTS)


def looped(x):
    return tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, dense(y)), (0, x), maximum_iterations=5)[1]


def stops_early(x):
    return tf.while_loop(lambda y: tf.norm(y) < 20, lambda y: [y * 2 + dense(y)], [x], maximum_iterations=9)[
        0
    ]


def unbounded(x):
    return tf.while_loop(lambda y: tf.norm(y) < 20, lambda y: [y * 2 + dense(y)], [x])[0]


FUNCTIONS = {
    "dense": dense,
    "custom": lambda x: clipped(dense(x)) ** 2,
    "gather": lambda x: x * tf.gather(WEIGHTS, [2, 2]),
    "branch": lambda x: tf.cond(x[0, 0] > 0, lambda: dense(x), lambda: tf.exp(dense(x))),
    "scan": lambda x: tf.scan(lambda a, b: dense(a[None])[0] * b, x),
    "loop": looped,
    "stops_early": stops_early,
    "unused_output": lambda x: (dense(x), tf.argmax(x), x * 2)[0],
}


def gradients(function, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        loss = tf.reduce_sum(function(x) ** 2)
    return [loss, *map(tf.convert_to_tensor, tape.gradient(loss, [x, WEIGHTS]))]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_first_order(name):
    function = FUNCTIONS[name]
    compiled = xlarun.jit(function, fallback=False)
    for x in (noise(2, 3), -noise(2, 3)):
        with Counted() as counted:
            assert_same(gradients(compiled, x), gradients(function, x), slack=5)
        assert counted.runs == 2


@pytest.mark.parametrize("function", [looped, FUNCTIONS["scan"], FUNCTIONS["branch"]])
def test_with_the_tape_inside_and_shapes_unknown(function):
    compiled = xlarun.jit(
        lambda x: gradients(function, x), fallback=False, input_signature=[tf.TensorSpec([None, 3])]
    )
    assert_same(compiled(noise(4, 3)), gradients(function, noise(4, 3)), slack=5)


def test_a_loop_with_no_bound_falls_back():
    assert_same(gradients(xlarun.jit(unbounded), noise(2, 3)), gradients(unbounded, noise(2, 3)), slack=5)


@pytest.mark.parametrize("name", ["dense", "branch", "loop", "scan"])
def test_second_order(name):
    def second(function):
        return gradients(lambda x: gradients(function, x)[1], noise(2, 3))

    assert_same(second(xlarun.jit(FUNCTIONS[name])), second(FUNCTIONS[name]), slack=20)


def test_forward_mode():
    def tangent(function, x):
        with tf.autodiff.ForwardAccumulator(x, tf.ones_like(x)) as accumulator:
            y = function(x)
        return accumulator.jvp(y)

    assert_same(tangent(xlarun.jit(dense), noise(2, 3)), tangent(dense, noise(2, 3)))


def test_a_tape_in_an_enclosing_function():
    compiled = xlarun.jit(dense)
    for outer in (tf.function, xlarun.jit(fallback=False)):
        assert_same(outer(lambda x: gradients(compiled, x))(noise(2, 3)), gradients(dense, noise(2, 3)))


def test_the_backward_pass_sees_the_forward_passs_state():
    scale = tf.Variable([2.0])
    compiled, x = xlarun.jit(lambda x: x * scale * tf.random.uniform([4])), tf.ones(4)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = compiled(x)
    scale.assign([100.0])
    assert_same(tape.gradient(y, x), y)


def test_jacobians_and_vectorised_maps():
    def derivatives(wrap):
        function, x = wrap(lambda x: tf.tanh(x @ WEIGHTS)), noise(2, 3)
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            y = function(x)
        return tape.jacobian(y, WEIGHTS), tape.batch_jacobian(y, x), tf.vectorized_map(function, x[:, None])

    report = xlarun.explain(derivatives, xlarun.jit)
    assert_same(report.result, derivatives(tf.function))
    assert [call.outcome for call in report.calls if "vectorized" in call.function] == ["compiled"]


def test_a_jacobian_of_a_tape_that_is_used_once():
    def jacobian(function):
        with tf.GradientTape() as tape:
            y = function(noise(2, 3))
        return tape.jacobian(y, WEIGHTS)

    assert_same(jacobian(xlarun.jit(dense)), jacobian(dense))


def test_a_later_tape_sees_the_backward_pass():
    def transposed(function):
        weights = noise(2, 3, seed=1)
        with tf.GradientTape() as first:
            y = function(noise(2, 3))
        with tf.GradientTape() as later:
            later.watch(weights)
            slope = first.gradient(y, WEIGHTS, weights)
        return later.gradient(slope, weights)

    assert_same(transposed(xlarun.jit(dense)), transposed(dense))


def test_a_tape_takes_nests_passed_variables_and_variables_made_under_it():
    def run(wrap):
        made, passed, x = [], tf.Variable(noise(3)), noise(3, seed=1)

        def function(inputs, scale):
            if not made:
                made.append(tf.Variable(noise(3, seed=2)))
            return {"y": inputs["x"] * scale * made[0], "best": tf.argmax(scale), "same": inputs["again"]}

        with tf.GradientTape() as tape:
            tape.watch(x)
            result = wrap(function)({"x": x, "again": x, "unused": x * 2}, passed)
        return result, tape.gradient([result["y"], result["same"]], [x, passed, *made])

    assert_same(run(xlarun.jit), run(tf.function))


@pytest.mark.parametrize("mode", ["strict", "lazy"])
def test_a_backward_pass_that_compiles_in_part(mode):
    @tf.custom_gradient
    def through_python(x):
        return x * 2, lambda dy: tf.reshape(tf.numpy_function(lambda dy: dy * 3, [dy], tf.float32), x.shape)

    def function(x):
        return through_python(dense(x))

    compiled = xlarun.jit(function, mode=mode)
    for _ in range(5):
        assert_same(gradients(compiled, noise(2, 3)), gradients(function, noise(2, 3)))


@pytest.mark.parametrize("limit", [0.0, 5.0, 1e4])
@pytest.mark.parametrize("tape_is_inside", [False, True])
def test_a_loop_with_no_bound(limit, tape_is_inside):
    weights = tf.Variable(0.1 * noise(3, 3))

    def grow(x):
        step = lambda y: [tf.cond(y[0, 0] > 1, lambda: y * 1.5, lambda: y * 2 + y @ weights)]  # noqa: E731
        return tf.while_loop(lambda y: tf.norm(y) < limit, step, [x])[0]

    def gradients(function, x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.reduce_sum(function(x))
        return tape.gradient(y, [x, weights], unconnected_gradients="zero")

    x = noise(2, 3)
    got = xlarun.jit(lambda x: gradients(grow, x))(x) if tape_is_inside else gradients(xlarun.jit(grow), x)
    assert_same(got, gradients(grow, x), slack=10)


def test_a_loop_with_no_bound_is_compiled_once_for_any_number_of_turns():
    @xlarun.jit(fallback=False)
    def slope(x):
        return tf.gradients(tf.while_loop(lambda y: y < 1000, lambda y: [y * x], [x])[0], x)[0]

    assert [float(slope(tf.constant(x))) for x in (2.0, 10.0, 2000.0)] == [10 * 2**9, 3 * 10**2, 1]
    assert slope.cache_info().misses == 1


@pytest.mark.parametrize("turns", [0, 3])
def test_second_order_through_a_branch_that_holds_a_loop(turns):
    def function(x, turns):
        def loop():
            return tf.while_loop(lambda i, y: i < turns, lambda i, y: (i + 1, tf.sin(y)), (0, x))[1]

        return tf.cond(turns > 0, loop, lambda: x * x * x)

    def second_derivative(function, x):
        with tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                y = function(x, tf.constant(turns))
            slope = inner.gradient(y, x)
        return outer.gradient(slope, x)

    x = tf.constant(noise(3))
    assert_same(second_derivative(xlarun.jit(function), x), second_derivative(function, x))
