"""The partitioner: brings GPUs to the wanted compute and memory modes."""
