"""Makes a directory match a description of its files, touching only those that changed."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Symlink:
    target: str  # from the root; written as a relative link, as sysfs does


@dataclass(frozen=True)
class Directory:
    """One that exists even when empty."""


@dataclass(frozen=True)
class Hang:
    """A file whose reader blocks until the file changes."""


Content = str | bytes | Symlink | Directory | Hang
Files = dict[str, Content]


class Tree:
    def __init__(self, root: Path) -> None:
        self._root = str(root)
        self._written: Files = {}

    def sync(self, wanted: Mapping[str, Content]) -> None:
        """Removes, then writes in the order given. Each file appears whole, as in sysfs."""
        for name in [name for name in self._written if name not in wanted]:
            self._remove(name, wanted)
        for name, content in wanted.items():
            if self._written.get(name) != content:
                self._write(name, content)

    def written(self, name: str) -> Content | None:
        return self._written.get(name)

    def forget(self, name: str) -> None:
        """Someone else wrote this file; the next sync puts the simulator's content back."""
        if name in self._written:
            self._written[name] = b"\0stale"

    def _write(self, name: str, content: Content) -> None:
        path, staged = f"{self._root}/{name}", f"{self._root}/.staged"
        if isinstance(content, Directory):
            os.makedirs(path, exist_ok=True)
            self._written[name] = content
            return
        if isinstance(content, Symlink):
            os.symlink(os.path.relpath(f"/{content.target}", f"/{os.path.dirname(name)}"), staged)
        elif isinstance(content, Hang):
            os.mkfifo(staged)
        else:
            descriptor = os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
            os.write(descriptor, content.encode() if isinstance(content, str) else content)
            os.close(descriptor)
        waker = self._waker(name)
        try:
            os.rename(staged, path)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.rename(staged, path)
        if waker is not None:
            os.close(waker)
        self._written[name] = content

    def _remove(self, name: str, wanted: Mapping[str, Content]) -> None:
        waker = self._waker(name)
        path = f"{self._root}/{name}"
        with suppress(OSError):
            (os.rmdir if isinstance(self._written.pop(name), Directory) else os.unlink)(path)
            while (name := os.path.dirname(name)) and name not in wanted:
                os.rmdir(f"{self._root}/{name}")
        if waker is not None:
            os.close(waker)

    def _waker(self, name: str) -> int | None:
        """Opening a FIFO for writing lets its blocked readers go on, to an empty read."""
        if isinstance(self._written.get(name), Hang):
            return os.open(f"{self._root}/{name}", os.O_RDWR | os.O_NONBLOCK)
        return None
