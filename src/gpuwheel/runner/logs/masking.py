"""Keeps secrets out of everything that is shown or stored."""

import base64
import json
import re
import threading
from urllib.parse import quote


class Masker:
    """Replaces secrets with `***`. A whole run shares one, so what one job masks is hidden in the others too."""

    def __init__(self, forms: frozenset[bytes] = frozenset()) -> None:
        self._forms = forms
        self._lock = threading.Lock()

    def add(self, secret: str) -> None:
        """Register a secret in its common encodings, and each of its lines, since output is masked by line."""
        if not secret.strip():
            return
        raw = secret.encode(errors="replace")
        forms = {json.dumps(secret)[1:-1].encode(), quote(raw, safe="").encode()}
        for line in map(bytes.strip, raw.splitlines()):
            forms.add(line)
            # A shell's trace puts a word in single quotes, and other programs escape its quotes with a backslash.
            for escaped_quote in (b"'\\''", b"'\"'\"'", b"\\'"):
                forms.add(line.replace(b"'", escaped_quote))

        # In base64, the text depends on where the secret starts, and its last group on what follows.
        if len(raw) >= 8:
            for tail in (raw, raw[1:], raw[2:]):
                forms.add(base64.b64encode(tail[: len(tail) // 3 * 3]))

        with self._lock:
            self._forms |= forms - {b""}

    def learn_from(self, other: "Masker") -> None:
        """Add all the secrets that another masker knows."""
        with self._lock:
            self._forms |= other._forms

    def __reduce__(self) -> tuple[type["Masker"], tuple[frozenset[bytes]]]:
        return Masker, (self._forms,)

    def __len__(self) -> int:
        return len(self._forms)

    def mask(self, data: bytes) -> bytes:
        """Return `data` with each secret replaced by `***`. Secrets that touch or overlap share one."""
        spans = []
        for form in self._forms:
            if form in data:
                # The lookahead also finds occurrences that overlap each other.
                for match in re.finditer(b"(?=" + re.escape(form) + b")", data):
                    spans.append((match.start(), match.start() + len(form)))
        if not spans:
            return data

        pieces = []
        masked_until = -1
        for start, end in sorted(spans):
            if start > masked_until:
                pieces += [data[max(masked_until, 0) : start], b"***"]
            masked_until = max(masked_until, end)
        return b"".join([*pieces, data[masked_until:]])

    def mask_text(self, text: str) -> str:
        return self.mask(text.encode(errors="replace")).decode(errors="replace")
