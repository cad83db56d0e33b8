"""The language of GitHub Actions: files, expressions, matrices and triggers. Nothing here runs anything."""
