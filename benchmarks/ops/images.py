"""Convolutions, pooling and the ops of `tf.image`."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from building import Size

from ops.declaring import Input, Ops, feature_maps, gradient


def declare(op: Ops, n: Size) -> None:
    maps, photos, side = feature_maps(n), (n(1, 4), n(37, 375), n(50, 500), 3), n(24, 224)
    volume, doubled = (1, n(4, 16), n(6, 24), n(6, 24), 16), 2 * maps[1]
    conv2d = functools.partial(tf.nn.conv2d, strides=1, padding="SAME")
    convolutions: dict[str, tuple[Callable[..., Any], Input, Input]] = {
        "conv1d": (lambda x, w: tf.nn.conv1d(x, w, 1, "SAME"), (maps[0], n(50, 1000), 40), (5, 40, 72)),
        "conv1d_audio": (lambda x, w: tf.nn.conv1d(x, w, 5, "VALID"), (2, n(200, 16000), 1), (10, 1, 64)),
        "conv2d": (conv2d, maps, (3, 3, 48, 40)),
        "conv2d_pointwise": (conv2d, maps, (1, 1, 48, 100)),
        "conv2d_row": (conv2d, maps, (1, 7, 48, 32)),
        "conv2d_stem": (functools.partial(conv2d, strides=2), (maps[0], side, side, 3), (7, 7, 3, 32)),
        "conv2d_strided": (functools.partial(conv2d, strides=2), maps, (3, 3, 48, 96)),
        "conv2d_dilated": (functools.partial(conv2d, dilations=2), maps, (3, 3, 48, 24)),
        "conv2d_one_channel": (conv2d, (2, n(30, 300), n(30, 300), 1), (5, 5, 1, 1)),
        "conv2d_to_rgb": (conv2d, maps, (3, 3, 48, 3)),
        "conv3d": (lambda x, w: tf.nn.conv3d(x, w, [1] * 5, "SAME"), volume, (3, 3, 3, 16, 16)),
        "depthwise": (lambda x, w: tf.nn.depthwise_conv2d(x, w, [1] * 4, "SAME"), maps, (5, 5, 48, 1)),
        "depthwise_strided": (
            lambda x, w: tf.nn.depthwise_conv2d(x, w, [1, 2, 2, 1], "SAME"),
            maps,
            (3, 3, 48, 2),
        ),
    }
    for name, (convolve, image, weights) in convolutions.items():
        op(name, convolve, image, weights)
        op(f"{name}_gradient", gradient(convolve), image, weights)
    for dtype in (tf.bfloat16, tf.float64):
        op(f"conv2d_{dtype.name}", conv2d, (1, *maps[1:]), (3, 3, 48, 32), dtype=dtype)
    op("conv2d_grouped", conv2d, maps, (3, 3, 6, 48))
    op("blur", lambda x, w: tf.nn.depthwise_conv2d(x, w, [1] * 4, "SAME"), photos, (5, 5, 3, 1))
    op(
        "conv1d_transpose",
        lambda x, w: tf.nn.conv1d_transpose(x, w, [2, 8 * side, 32], 8),
        (2, side, 64),
        (16, 32, 64),
    )
    op(
        "conv2d_transpose",
        lambda x, w: tf.nn.conv2d_transpose(x, w, [maps[0], doubled, doubled, 24], 2),
        maps,
        (4, 4, 24, 48),
    )
    for pool, image in (
        (tf.nn.max_pool2d, maps),
        (tf.nn.avg_pool2d, maps),
        (tf.nn.max_pool3d, volume),
        (tf.nn.avg_pool3d, volume),
    ):
        pooled = functools.partial(pool, ksize=3, strides=2, padding="SAME")
        op(pool.__name__, pooled, image)
        op(f"{pool.__name__}_gradient", gradient(pooled), image)
    op("max_pool_wide", lambda x: tf.nn.max_pool2d(x, 9, 1, "SAME"), maps)
    op("avg_pool_rgb", lambda x: tf.nn.avg_pool2d(x, 2, 2, "VALID"), photos)
    for method in ("bilinear", "nearest", "bicubic", "area", "lanczos3"):
        op(f"resize_{method}", functools.partial(tf.image.resize, size=[side, side], method=method), photos)
    op("upsample", lambda x: tf.image.resize(x, [doubled, doubled]), maps)
    op("upsample_gradient", gradient(lambda x: tf.image.resize(x, [doubled, doubled])), maps)
    op("patches", lambda x: tf.image.extract_patches(x, [1, 8, 8, 1], [1, 8, 8, 1], [1] * 4, "VALID"), photos)
    op("rgb_to_grayscale", tf.image.rgb_to_grayscale, photos)
    op("rgb_to_hsv", lambda x: tf.image.rgb_to_hsv(tf.sigmoid(x)), photos)
    op("adjust_hue", lambda x: tf.image.adjust_hue(tf.sigmoid(x), 0.2), photos)
    op("adjust_contrast", lambda x: tf.image.adjust_contrast(x, 1.3), photos)
    op("standardise", tf.image.per_image_standardization, photos)
    op("sobel_edges", tf.image.sobel_edges, photos)
    op("total_variation", tf.image.total_variation, photos)
    op("ssim", lambda x, y: tf.image.ssim(x, x + 0.1 * y, 4.0), *[(1, side, side, 3)] * 2)
