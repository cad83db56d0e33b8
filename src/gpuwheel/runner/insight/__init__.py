"""What can be worked out from a stored run: its shape, the causes of its annotations, and where its time went."""
