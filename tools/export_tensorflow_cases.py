"""Writes tests/cases/tensorflow, with TensorFlow's own results as the expected values.

Run it with tensorflow-cpu and tf2onnx.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf2onnx

FOLDER = Path(__file__).parent.parent / "tests/cases/tensorflow"


def write(
    name: str, model: Callable[[tf.Tensor], tf.Tensor], shapes: list[tuple[int, ...]]
) -> None:
    """An axis is left open if its size differs between the shapes."""
    declared = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True)]
    signature = [tf.TensorSpec(declared, tf.float32, name="x")]
    case = FOLDER / name
    case.mkdir(parents=True, exist_ok=True)
    for k, shape in enumerate(shapes):
        x = np.random.default_rng(k).standard_normal(shape, np.float32)
        np.savez(case / f"{k}.in.npz", x=x)
        np.savez(case / f"{k}.out.npz", **{"0": model(tf.constant(x)).numpy()})
    function = tf.function(model, input_signature=signature)
    tf2onnx.convert.from_function(
        function, signature, opset=17, output_path=str(case / "model.onnx")
    )


def main() -> None:
    tf.keras.utils.set_random_seed(0)
    layers = tf.keras.layers
    lstm = tf.keras.Sequential(
        [
            layers.Bidirectional(layers.LSTM(7, return_sequences=True)),
            layers.GRU(6),
            layers.Dense(3),
        ]
    )
    write("keras_lstm", lambda x: lstm(x), [(1, 1, 5), (3, 7, 5), (2, 23, 5)])

    mixer = tf.random.normal([5, 5]).numpy()

    def tensor_array_loop(x: tf.Tensor) -> tf.Tensor:
        def step(t: tf.Tensor, h: tf.Tensor, states: tf.TensorArray) -> tuple:
            h = tf.tanh(x[t] + h @ mixer)
            return t + 1, h, states.write(t, h)

        steps = tf.shape(x)[0]
        first = tf.constant(0), tf.zeros_like(x[0]), tf.TensorArray(tf.float32, steps)
        return tf.while_loop(lambda t, *_: t < steps, step, first)[2].stack()

    write("while_tensor_array", tensor_array_loop, [(1, 1, 5), (7, 3, 5), (23, 2, 5)])

    weights = tf.random.normal([160, 4]).numpy()

    def pool_then_matmul(x: tf.Tensor) -> tf.Tensor:
        pooled = tf.nn.max_pool3d(x, [1, 8, 1, 1, 1], [1, 1, 1, 1, 1], "SAME")
        return tf.reshape(pooled, [-1, 160]) @ weights

    write("same_max_pool3d", pool_then_matmul, [(1, 8, 2, 2, 5), (3, 8, 2, 2, 5)])

    angles = 2 * np.pi * np.outer(np.arange(32), np.arange(16)) / 32
    basis = np.float32(np.hstack([np.cos(angles), np.sin(angles)])[:, None] / 8)
    projection = tf.random.normal([32, 48]).numpy()

    def listener(x: tf.Tensor) -> tf.Tensor:
        """As in tools/export_spellings.py, but the audio also stands in for the caches."""
        spectra = tf.nn.conv1d(tf.reshape(x, [1, -1, 1]), basis, 16, "VALID")
        heads = tf.reshape(tf.nn.relu(tf.reduce_mean(spectra, 1)) @ projection, [1, 8, 1, 6])
        q, k, v = tf.split(heads, [4, 2, 2], 1)
        keys, values = (tf.repeat(tf.concat([x, new], 2), 2, 1) for new in (k, v))
        return tf.nn.softmax(tf.matmul(q, keys * 6**-0.5, transpose_b=True)) @ values

    write("../spellings/tensorflow", listener, [(1, 2, 3, 6), (1, 2, 9, 6)])


if __name__ == "__main__":
    main()
