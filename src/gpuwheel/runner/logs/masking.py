"""Keeps secrets out of everything that is shown or stored."""

import base64
import json
import re
import threading
from urllib.parse import quote


class Masker:
    """One for a whole run, so that what one job learns is hidden in the others too."""

    def __init__(self, forms: frozenset[bytes] = frozenset()) -> None:
        self._forms = forms
        self._lock = threading.Lock()

    def add(self, secret: str) -> None:
        """Output is masked line by line, so each line of a secret is a secret, as are its common encodings."""
        if not secret.strip():
            return
        raw = secret.encode(errors="replace")
        forms = {*map(bytes.strip, raw.splitlines()), json.dumps(secret)[1:-1].encode(), quote(raw, safe="").encode()}
        # A shell's trace puts a word in single quotes, and other programs escape its quotes with a backslash.
        for line in map(bytes.strip, raw.splitlines()):
            forms |= {line.replace(b"'", escaped) for escaped in (b"'\\''", b"'\"'\"'", b"\\'")}
        # In base64, the text depends on where the secret starts, and its last group on what follows.
        for tail in (raw, raw[1:], raw[2:]) if len(raw) >= 8 else ():
            forms.add(base64.b64encode(tail[: len(tail) // 3 * 3]))
        with self._lock:
            self._forms |= forms - {b""}

    def learn_from(self, other: "Masker") -> None:
        with self._lock:
            self._forms |= other._forms

    def __reduce__(self) -> tuple[type["Masker"], tuple[frozenset[bytes]]]:
        return Masker, (self._forms,)

    def __len__(self) -> int:
        return len(self._forms)

    def mask(self, data: bytes) -> bytes:
        spans = sorted(
            (match.start(), match.start() + len(form))
            for form in self._forms
            if form in data
            for match in re.finditer(b"(?=" + re.escape(form) + b")", data)
        )
        if not spans:
            return data
        pieces, done = [], -1
        for start, end in spans:
            if start > done:  # Otherwise it overlaps the last, and shares its stars.
                pieces += [data[max(done, 0) : start], b"***"]
            done = max(done, end)
        return b"".join([*pieces, data[done:]])

    def mask_text(self, text: str) -> str:
        return self.mask(text.encode(errors="replace")).decode(errors="replace")
