from concurrent.futures import ThreadPoolExecutor

from forcebench._torch.patching import patched


class Counter:
    def next(self, number):
        return number + 1


def test_each_thread_sees_its_own_patch_and_the_last_one_restores_the_method():
    original = Counter.next
    theirs = patched(Counter, "next", lambda plain, *given: -plain(*given))
    with ThreadPoolExecutor(1) as other:
        with patched(Counter, "next", lambda plain, *given: 10 * plain(*given)):
            assert (Counter().next(1), other.submit(Counter().next, 1).result()) == (20, 2)
            other.submit(theirs.__enter__).result()
        assert (Counter().next(1), other.submit(Counter().next, 1).result()) == (2, -2)
        other.submit(theirs.__exit__, None, None, None).result()
    assert Counter.next is original
