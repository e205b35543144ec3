import gc

# Tiny trainings are mostly Python, and would spend much of their time on garbage collection, in subprocesses too.
gc.set_threshold(100_000)
