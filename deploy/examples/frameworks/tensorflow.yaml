# Multiplies two matrices on the GPU, and fails if TensorFlow finds none.
apiVersion: v1
kind: Pod
metadata:
  name: tensorflow
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: rocm/tensorflow
      command:
        - python3
        - -c
        - |
          import tensorflow as tf
          tf.config.set_soft_device_placement(False)
          with tf.device("/GPU:0"):
              x = tf.random.uniform((4096, 4096))
              print(x.device, float(tf.reduce_sum(x @ x)))
      resources:
        limits:
          amd.com/gpu: 1
