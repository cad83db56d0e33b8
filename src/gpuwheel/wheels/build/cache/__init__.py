"""The build cache, which has two levels: the results of whole cells, and those of single compilations."""
