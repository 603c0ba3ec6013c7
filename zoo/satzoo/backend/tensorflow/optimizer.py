"""Adam with one fused TensorFlow kernel per variable."""

import keras
import tensorflow as tf

from satzoo.backend.tensorflow.distribute import all_reduce_sum


class Adam(keras.optimizers.Adam):
    """Computes the same update as Keras's Adam, which traces and runs about 20 operators per variable."""

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor) -> None:
        if self.amsgrad:  # The fused kernel does not implement it.
            super().update_step(gradient, variable, learning_rate)
            return
        index, step = self._get_variable_index(variable), tf.cast(self.iterations + 1, tf.float32)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[index].handle,
            v=self._velocities[index].handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=learning_rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=tf.convert_to_tensor(gradient),
        )

    # Keras clips each replica's gradients and then sums them. Summing first matches a single device.

    def _clip_gradients(self, gradients: list[tf.Tensor]) -> list[tf.Tensor]:
        return super()._clip_gradients(all_reduce_sum(gradients))

    def _all_reduce_sum_gradients(self, gradients_and_variables: list[tuple]) -> list[tuple]:
        return gradients_and_variables
