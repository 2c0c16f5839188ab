"""Another method on one of torch's classes, for one thread alone.

`unittest.mock.patch` would show it to all, and two threads could each restore the other's.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, wraps
from typing import Any

_LOCK = threading.Lock()


class _Patch:
    def __init__(self, owner: object, name: str) -> None:
        self._owner, self._name, self._users = owner, name, 0
        self._local = threading.local()

    @contextmanager
    def by(self, replacement: Callable[..., Any]) -> Iterator[None]:
        with _LOCK:
            if not self._users:
                self._original = getattr(self._owner, self._name)
                setattr(self._owner, self._name, self._choosing(self._original))
            self._users += 1
        outer, self._local.replacement = getattr(self._local, "replacement", None), replacement
        try:
            yield
        finally:
            self._local.replacement = outer
            with _LOCK:
                self._users -= 1
                if not self._users:
                    setattr(self._owner, self._name, self._original)

    def _choosing(self, original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def method(*args: Any, **kwargs: Any) -> Any:
            if replacement := getattr(self._local, "replacement", None):
                return replacement(original, *args, **kwargs)
            return original(*args, **kwargs)

        return method


_patch_of = cache(_Patch)


def patched(
    owner: object, name: str, replacement: Callable[..., Any]
) -> AbstractContextManager[None]:
    """A context in which `replacement` gets the original method, and then its arguments."""
    with _LOCK:
        return _patch_of(owner, name).by(replacement)
