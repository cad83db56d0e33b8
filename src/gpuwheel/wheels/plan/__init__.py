"""Derives cells from the configuration. Nothing here touches the disk or the network."""
