"""Neural networks from many fields."""

from typing import Any

import keras
import tensorflow as tf
from building import Size, Workload, floats, in_both_sizes, integers, predict, repeat, train, transformer
from keras import layers


def unet(size: int, widths: tuple[int, ...]) -> keras.Model:
    def block(x: Any, width: int) -> Any:
        return layers.Activation("silu")(
            layers.GroupNormalization(8)(layers.Conv2D(width, 3, padding="same")(x))
        )

    x = image = keras.Input([size, size, 3])
    skips = []
    for width in widths:
        skips.append(block(x, width))
        x = layers.Conv2D(width, 3, 2, "same")(skips[-1])
    for width in reversed(widths):
        x = block(layers.Concatenate()([layers.Conv2DTranspose(width, 4, 2, "same")(x), skips.pop()]), width)
    return keras.Model(image, layers.Conv2D(3, 1)(x))


def diffusion_unet(n: Size) -> Workload:
    side = n(16, 64)
    return predict(unet(side, (32, 64, 128))), lambda: (floats(n(1, 2), side, side, 3),)


def diffusion_unet_training(n: Size) -> Workload:
    step = train(unet(32, (16, 32)), keras.optimizers.Adam(1e-4), keras.losses.MeanSquaredError())
    return step, lambda: (floats(n(1, 8), 32, 32, 3), floats(n(1, 8), 32, 32, 3))


def vision_transformer(n: Size) -> Workload:
    side = n(48, 224)
    image = keras.Input([side, side, 3])
    patches = layers.Reshape([-1, 192])(layers.Conv2D(192, 16, 16)(image))
    encoded = transformer(layers.ZeroPadding1D((1, 0))(patches), depth=4, heads=3)
    return predict(keras.Model(image, layers.Dense(1000)(encoded[:, 0]))), lambda: (floats(1, side, side, 3),)


def language_model_training(n: Size) -> Workload:
    tokens = keras.Input([50], dtype="int32")
    logits = layers.Dense(3001)(
        transformer(layers.Embedding(3001, 96)(tokens), depth=2, heads=4, causal=True)
    )
    step = train(keras.Model(tokens, logits), keras.optimizers.Adam(1e-4, global_clipnorm=1.0))
    return step, lambda: (integers(3001, n(1, 6), 50), integers(3001, n(1, 6), 50))


def efficientnet(n: Size) -> Workload:
    side = n(64, 224)
    model = keras.applications.EfficientNetB0(
        weights=None, input_shape=(side, side, 3), classifier_activation=None
    )
    return predict(model), lambda: (floats(1, side, side, 3),)


def separable_training(n: Size) -> Workload:
    model = keras.Sequential([keras.Input([48, 48, 3]), layers.Conv2D(24, 3, 2)])
    for width, stride in ((48, 1), (96, 2), (96, 1)):
        for layer in (
            layers.SeparableConv2D(width, 3, stride, "same"),
            layers.BatchNormalization(),
            layers.ReLU(6),
        ):
            model.add(layer)
    model.add(layers.GlobalAveragePooling2D())
    model.add(layers.Dense(7))
    return train(model, keras.optimizers.SGD(1e-3)), lambda: (
        floats(n(2, 16), 48, 48, 3),
        integers(7, n(2, 16)),
    )


def wavenet(n: Size) -> Workload:
    audio = keras.Input([n(200, 4000), 1])
    x = layers.Conv1D(48, 1)(audio)
    for level in range(6):
        value, gate = (
            layers.Conv1D(48, 2, 1, "causal", dilation_rate=2**level, activation=f)(x)
            for f in ("tanh", "sigmoid")
        )
        x += layers.Conv1D(48, 1)(value * gate)
    return predict(keras.Model(audio, x)), lambda: (floats(1, n(200, 4000), 1),)


def bidirectional_gru_training(n: Size) -> Workload:
    recurrent = layers.Bidirectional(layers.GRU(72, return_sequences=True))
    model = keras.Sequential([keras.Input([45, 40]), recurrent, layers.Dense(29)])
    return train(model, keras.optimizers.RMSprop(1e-4)), lambda: (
        floats(n(2, 12), 45, 40),
        integers(29, n(2, 12), 45),
    )


def graph_network(n: Size) -> Workload:
    count = n(60, 2708)
    weights = [tf.Variable(floats(128, 64, scale=0.05)) for _ in range(3)]

    def propagate(nodes: tf.Tensor, senders: tf.Tensor, receivers: tf.Tensor) -> tf.Tensor:
        for weight in weights:
            messages = tf.nn.relu(
                tf.concat([tf.gather(nodes, senders), tf.gather(nodes, receivers)], 1) @ weight
            )
            nodes += tf.math.unsorted_segment_sum(messages, receivers, count)
        return nodes

    return propagate, lambda: (floats(count, 64), integers(count, 4 * count), integers(count, 4 * count))


def physics_informed_training(n: Size) -> Workload:
    net = keras.Sequential([keras.Input([2]), *(layers.Dense(40, "tanh") for _ in range(3)), layers.Dense(1)])

    def gradients(points: tf.Tensor) -> Any:
        slope = tf.gradients(net(points), points)[0]
        curvature = tf.gradients(slope[:, 0], points)[0][:, 0]
        loss = tf.reduce_mean(tf.square(slope[:, 1] - 0.1 * curvature))
        return tf.gradients(loss, [layer.kernel.value for layer in net.layers])

    return gradients, lambda: (floats(n(50, 2000), 2),)


def speech_encoder(n: Size) -> Workload:
    mel = tf.signal.linear_to_mel_weight_matrix(40, 257, 16000)
    frames = keras.Input([None, 40])
    x = transformer(layers.Conv1D(144, 3, 2, activation="gelu")(frames), depth=1, heads=4)
    gated = keras.activations.glu(layers.Conv1D(288, 1)(layers.LayerNormalization()(x)))
    x += layers.Dense(144)(keras.ops.silu(layers.DepthwiseConv1D(31, padding="same")(gated)))
    model = keras.Model(frames, layers.Dense(29, "log_softmax")(x))

    def transcribe(audio: tf.Tensor) -> tf.Tensor:
        return model(tf.math.log(tf.abs(tf.signal.stft(audio, 400, 160)) ** 2 @ mel + 1e-3))

    return transcribe, lambda: (floats(n(1, 3), n(4000, 64000)),)


def convnext(n: Size) -> Workload:
    side = n(32, 160)
    x = image = keras.Input([side, side, 3])
    for width, stride in ((48, 4), (96, 2), (192, 2)):
        x = layers.Conv2D(width, stride, stride)(x)
        for _ in range(2):
            mixed = layers.LayerNormalization()(layers.DepthwiseConv2D(7, padding="same")(x))
            x += layers.Dense(width)(layers.Dense(4 * width, "gelu")(mixed))
    return predict(keras.Model(image, x)), lambda: (floats(n(1, 4), side, side, 3),)


def adversarial_training(n: Size) -> Workload:
    grow = [layers.Conv2DTranspose(width, 4, 2, "same", activation="relu") for width in (32, 1)]
    shrink = [layers.Conv2D(width, 4, 2, "same", activation="leaky_relu") for width in (32, 64)]
    seed = [keras.Input([64]), layers.Dense(7 * 7 * 64), layers.Reshape([7, 7, 64])]
    model = keras.Sequential([*seed, *grow, *shrink, layers.Flatten(), layers.Dense(1)])
    step = train(model, keras.optimizers.SGD(1e-3), keras.losses.BinaryCrossentropy(from_logits=True))
    return step, lambda: (floats(n(2, 64), 64), tf.ones([n(2, 64), 1]))


def lstm_language_training(n: Size) -> Workload:
    width, batch = n(32, 256), n(4, 32)
    stack = [layers.Embedding(97, width), layers.LSTM(width, return_sequences=True), layers.Dense(97)]
    step = train(keras.Sequential([keras.Input([60], dtype="int32"), *stack]), keras.optimizers.SGD(0.1))
    return step, lambda: (integers(97, batch, 60), integers(97, batch, 60))


def cached_decoding(n: Size) -> Workload:
    width, batch, length = n(64, 384), n(1, 4), 24
    table = tf.Variable(floats(2000, width, scale=0.1))
    projection, up, down = (
        tf.Variable(floats(a * width, b * width, scale=0.05)) for a, b in ((1, 3), (1, 4), (4, 1))
    )

    def step(turn: tf.Tensor, token: tf.Tensor, cache: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        x = tf.gather(table, token)
        parts = tf.reshape(tf.math.l2_normalize(x, -1) @ projection, [batch, 3, 4, -1])
        cache = tf.tensor_scatter_nd_update(cache, [[turn]], [parts[:, 1:]])
        scores = tf.einsum("bhd,tbhd->bht", parts[:, 0], cache[:, :, 0])
        weights = tf.nn.softmax(tf.where(tf.range(length) <= turn, scores, -1e9))
        x += tf.reshape(tf.einsum("bht,tbhd->bhd", weights, cache[:, :, 1]), [batch, width])
        x += tf.nn.silu(x @ up) @ down
        return tf.argmax(tf.matmul(x, table, transpose_b=True), 1, tf.int32), cache

    cache = tf.zeros([length, batch, 2, 4, width // 4])
    return lambda token: repeat(length, step, token, cache), lambda: (integers(2000, batch),)


def graph_attention_training(n: Size) -> Workload:
    count = n(80, 3000)
    weights = [tf.Variable(floats(*shape, scale=0.1)) for shape in ((100, 32), (4, 8), (4, 8))]

    def gradients(nodes: tf.Tensor, senders: tf.Tensor, receivers: tf.Tensor) -> Any:
        heads = tf.reshape(nodes @ weights[0], [count, 4, 8])
        sent, received = tf.gather(heads, senders), tf.gather(heads, receivers)
        scores = tf.exp(tf.nn.leaky_relu(tf.reduce_sum(sent * weights[1] + received * weights[2], -1)))
        scores /= tf.gather(tf.math.unsorted_segment_sum(scores, receivers, count), receivers)
        mixed = tf.math.unsorted_segment_sum(scores[..., None] * sent, receivers, count)
        return tf.gradients(tf.nn.l2_loss(mixed), weights)

    return gradients, lambda: (floats(count, 100), integers(count, 5 * count), integers(count, 5 * count))


def policy_optimisation(n: Size) -> Workload:
    steps, actors = n(16, 128), n(2, 16)
    net = keras.Sequential(
        [keras.Input([17]), layers.Dense(64, "tanh"), layers.Dense(64, "tanh"), layers.Dense(7)]
    )
    optimizer = keras.optimizers.Adam(1e-4, global_clipnorm=0.5)
    optimizer.build(net.trainable_variables)

    def update(states: tf.Tensor, actions: tf.Tensor, rewards: tf.Tensor) -> tf.Tensor:
        returns = tf.reshape(tf.scan(lambda later, now: now + 0.99 * later, rewards, reverse=True), [-1])
        with tf.GradientTape() as tape:
            outputs = net(states)
            ratio = 6 * tf.gather(tf.nn.softmax(outputs[:, :6]), actions, batch_dims=1)
            advantage = tf.stop_gradient(returns - outputs[:, 6])
            gain = tf.minimum(ratio * advantage, tf.clip_by_value(ratio, 0.8, 1.2) * advantage)
            loss = tf.reduce_mean(tf.square(returns - outputs[:, 6]) - gain)
        optimizer.apply(tape.gradient(loss, net.trainable_variables), net.trainable_variables)
        return loss

    return update, lambda: (floats(steps * actors, 17), integers(6, steps * actors), floats(steps, actors))


def radiance_field(n: Size) -> Workload:
    net = keras.Sequential(
        [keras.Input([48, 36]), *(layers.Dense(64, "relu") for _ in range(3)), layers.Dense(4)]
    )

    def render(directions: tf.Tensor) -> tf.Tensor:
        angles = (directions[:, None] * tf.linspace(2.0, 6.0, 48)[:, None])[..., None] * 2 ** tf.range(6.0)
        field = net(tf.reshape(tf.concat([tf.sin(angles), tf.cos(angles)], -1), [-1, 48, 36]))
        opacity = 1 - tf.exp(-0.1 * tf.nn.softplus(field[..., 3]))
        weights = opacity * tf.math.cumprod(1 - opacity, 1, exclusive=True)
        return tf.reduce_sum(weights[..., None] * tf.sigmoid(field[..., :3]), 1)

    return render, lambda: (floats(n(8, 1024), 3),)


def point_cloud(n: Size) -> Workload:
    edge = keras.Sequential([keras.Input([None, 16, 6]), layers.Dense(32, "relu"), layers.Dense(64, "relu")])

    def features(points: tf.Tensor) -> tf.Tensor:
        distances = tf.reduce_sum(tf.square(points[:, :, None] - points[:, None]), -1)
        near = tf.gather(points, tf.math.top_k(-distances, 16).indices, batch_dims=1)
        return tf.reduce_max(edge(tf.concat([near, near - points[:, :, None]], -1)), 2)

    return features, lambda: (floats(n(1, 4), n(64, 1000), 3),)


WORKLOADS = in_both_sizes(
    diffusion_unet,
    diffusion_unet_training,
    vision_transformer,
    language_model_training,
    efficientnet,
    separable_training,
    wavenet,
    bidirectional_gru_training,
    graph_network,
    physics_informed_training,
    speech_encoder,
    convnext,
    adversarial_training,
    lstm_language_training,
    cached_decoding,
    graph_attention_training,
    policy_optimisation,
    radiance_field,
    point_cloud,
)
