"""Drawing the samples and scores that a store lacks. This is the only package that imports Ray.

Start reading at `sampler.py`, which holds a sweep's main loop.
"""
