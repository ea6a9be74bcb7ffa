"""Writes output files whole or not at all."""

import os
import uuid
from collections.abc import Mapping
from pathlib import Path

from edgegen.errors import EdgegenError, quoted


def write_files(contents: Mapping[Path, str | bytes]) -> None:
    """All are written beside their places first, so that a full disk leaves the earlier files as they were."""
    drafts = {path: path.with_name(f".{uuid.uuid4().hex}.part") for path in contents if path.name}
    try:
        for path, content in contents.items():
            if path.is_dir():
                raise IsADirectoryError(0, "it is a folder")
            path.parent.mkdir(parents=True, exist_ok=True)
            with drafts[path].open("wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise EdgegenError(f"Cannot write {quoted(path)}: {error.strerror}. Choose another place with -o.") from error
    finally:
        for draft in filter(Path.exists, drafts.values()):
            draft.unlink()
