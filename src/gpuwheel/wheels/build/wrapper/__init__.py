"""The compiler wrapper: a program that a build runs in place of each compiler.

It starts once for every file, in an interpreter without site-packages, so its modules import only what loads fast.
"""
