"""Derives cells from the table. Nothing here touches the disk or the network."""
