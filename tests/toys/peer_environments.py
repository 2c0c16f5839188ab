import pytest

from forcebench.core.installation import peer_python


def require(peer):
    if not peer_python(peer).exists():
        pytest.skip("run `make peers`")
