import os


class File(os.PathLike[str]):
    """Marks a list's item as a file and not an id, and unlike `Path` keeps the name as written."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __fspath__(self) -> str:
        return self.name
