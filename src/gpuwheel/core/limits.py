"""The largest inputs that gpuwheel accepts, so that a damaged or hostile file ends in a message.

scripts/reference.py makes the table in docs/security.md from these. Names that end in `_BYTES` are sizes.
"""

MIB = 2**20

TOML_BYTES = MIB
"""A `pyproject.toml`."""
TEST_COMBINATIONS = 100_000
"""Combinations of a test matrix's axes, before rows are chosen."""

YAML_BYTES = MIB
"""A workflow or an `action.yml`."""
YAML_DEPTH = 100
"""Levels of nesting in a workflow or an `action.yml`."""
YAML_VALUES = 200_000
"""Values in a workflow, once its aliases are expanded."""
EXPRESSION_LENGTH = 21_000
"""Characters in an expression, as on GitHub."""
EXPRESSION_DEPTH = 50
"""Levels in an expression, as on GitHub."""
EXPRESSION_TEXT = MIB // 2
"""Characters that an expression's functions make. GitHub allows 1 MiB, at two bytes a character."""
MATRIX_CELLS = 256
"""Cells of a workflow's matrix, as on GitHub. The generated workflow puts several in a job where it has more."""
MATRIX_PRODUCT = 100_000
"""Combinations of a workflow's matrix, before `exclude`."""
CALL_DEPTH = 10
"""Levels of workflows that call workflows, and of composite actions."""
STEP_FILE_BYTES = 16 * MIB
"""What a step writes to `GITHUB_OUTPUT`, `GITHUB_ENV` or a similar file."""
RECEIPT_BYTES = 16 * MIB
"""A receipt. A larger file counts as unreadable."""
JUNIT_BYTES = 64 * MIB
"""A JUnit report. The XML parser also refuses entities that expand more than a hundredfold."""

DOWNLOAD_BYTES = 16 * 1024 * MIB
"""A file that `audit` downloads."""
MEMBERS = 200_000
"""Members of a zip, or files of a folder, that are audited."""
ZIP_DIRECTORY_BYTES = 48 * MIB
"""A zip's list of members."""
EXPANSION = 100
"""The factor by which a zip or compressed device code grows when unpacked."""
EXPANSION_ALLOWANCE_BYTES = 256 * MIB
"""What such a file may unpack to, however small it is."""
UNPACKED_BYTES = 64 * 1024 * MIB
"""What such a file may unpack to, however large it is."""
TABLE_BYTES = 64 * MIB
"""A symbol table, a string table or a metadata file, since it is held in memory."""
ENTRIES = 500_000
"""Pieces of device code, sections, archive members or imported symbols in one binary."""


def allowed_unpacked(packed: int) -> int:
    """Return how many bytes an archive or a compressed image of `packed` bytes may unpack to."""
    return min(UNPACKED_BYTES, max(EXPANSION_ALLOWANCE_BYTES, packed * EXPANSION))
