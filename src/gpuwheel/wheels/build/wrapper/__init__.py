"""The program that stands in for each compiler of a build.

It starts once for every file, in an interpreter without site-packages. So its modules import only what starts fast.
"""
