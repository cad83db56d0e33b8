"""The publish stage: check a whole release, then send it to an index, to GitHub and to a static index."""
