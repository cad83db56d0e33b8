"""Records of what each file was built from and how it was tested, on which the gate and `publish` rely."""
