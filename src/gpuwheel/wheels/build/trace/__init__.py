"""Observes what the commands of a build read, with Linux's ptrace.

`session` is gpuwheel's side. The other modules run in the tracer, which starts for every command in an interpreter
without site-packages, so they import little.
"""
