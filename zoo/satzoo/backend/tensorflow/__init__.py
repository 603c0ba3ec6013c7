"""The TensorFlow backend: training step, `tf.distribute` support and CPU kernels."""
