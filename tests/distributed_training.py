"""Trains a small model under a strategy in several ways, and prints the outcomes as JSON.

With arguments, which are this worker's number and every worker's port, it is one of several workers.
"""

import json
import sys

import keras
import numpy as np
import tensorflow as tf

import xlarun
from support import noise

STEPS, REPLICAS = 3, 2


def make_strategy(worker=None, *ports):
    if worker is None:
        [cpu] = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * REPLICAS)
        return tf.distribute.MirroredStrategy([f"CPU:{index}" for index in range(REPLICAS)])
    cluster = tf.train.ClusterSpec({"worker": [f"127.0.0.1:{port}" for port in ports]})
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        cluster, task_type="worker", task_id=int(worker), num_accelerators={}, rpc_layer="grpc"
    )
    return tf.distribute.MultiWorkerMirroredStrategy(resolver)


def train(strategy, wrap_step, wrap_gradients, repeats=1, is_sparse=False):
    with strategy.scope():
        shapes = [(3, 4), (4, 1)]
        weights = [tf.Variable(noise(*shape)) for shape in shapes]
        seen = tf.Variable(
            0.0, synchronization=tf.VariableSynchronization.ON_READ, aggregation=tf.VariableAggregation.SUM
        )
        optimizer = keras.optimizers.Adam(0.1)
        optimizer.build(weights)

    @wrap_gradients
    def gradients(x):
        seen.assign_add(tf.reduce_sum(x))
        with tf.GradientTape() as tape:
            hidden = tf.gather(weights[0], tf.argmax(x, 1)) if is_sparse else x @ weights[0]
            loss = tf.reduce_mean((tf.tanh(hidden) @ weights[1] - x[:, :1]) ** 2)
        return loss, tape.gradient(loss, weights)

    def replica_step(x):
        loss, slopes = gradients(x)
        optimizer.apply_gradients(zip(slopes, weights, strict=True))
        return loss

    def one_step(x):
        return strategy.reduce("MEAN", strategy.run(replica_step, [x]), None)

    def several_steps(x):
        return tf.while_loop(
            lambda _: True, lambda loss: [loss + one_step(x)], [0.0], maximum_iterations=repeats
        )

    step = wrap_step(one_step if repeats == 1 else several_steps)

    def batch(turn, replica):
        """Sparse gradients of unequal lengths take another branch to be gathered."""
        return noise(5 + replica * (is_sparse and turn == 1), 3, seed=turn * 10 + replica)

    batches = [
        strategy.experimental_distribute_values_from_function(
            lambda replica, turn=turn: batch(turn, replica.replica_id_in_sync_group)
        )
        for turn in range(STEPS)
    ]
    report = xlarun.explain(lambda: [step(batch) for batch in batches])
    copies = [copy for variable in weights for copy in strategy.experimental_local_results(variable)]
    return {
        "numbers": np.concatenate(
            [np.ravel(x) for x in [*report.result, *copies, seen.read_value()]]
        ).tolist(),
        "compiled_runs": sum(call.calls for call in report.calls if call.outcome == "compiled"),
        "refused": sorted({refusal.split()[0] for call in report.calls for refusal in call.refusals}),
    }


def as_it_is(function):
    return function


if __name__ == "__main__":
    strategy = make_strategy(*sys.argv[1:])
    outcomes = {
        "tensorflow": train(strategy, tf.function, as_it_is),
        "whole step": train(strategy, xlarun.jit, as_it_is),
        "loop on tensorflow": train(strategy, tf.function, as_it_is, repeats=3),
        "loop": train(strategy, xlarun.jit, as_it_is, repeats=3),
        "sparse on tensorflow": train(strategy, tf.function, as_it_is, is_sparse=True),
        "sparse": train(strategy, xlarun.jit, as_it_is, is_sparse=True),
        "gradients": train(strategy, tf.function, xlarun.jit),
    }
    with xlarun.enable(all_functions=True):
        outcomes["enabled"] = train(strategy, tf.function, tf.function(jit_compile=True))
    print(json.dumps(outcomes))
