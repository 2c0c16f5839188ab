from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import distributed
from torch.testing._internal.distributed.fake_pg import FakeStore

from forcebench._torch.dispatch import is_traced
from forcebench._torch.isolation import isolated, never_rewound
from forcebench.errors import Unsupported

ONES = torch.ones(64)
DRAWS = {
    "rand": lambda: torch.rand(64),
    "randn_like": lambda: torch.randn_like(ONES),
    "randint": lambda: torch.randint(3, 99, (64,)),
    "randperm": lambda: torch.randperm(64),
    "normal": lambda: torch.normal(ONES, 2.0),
    "poisson": lambda: torch.poisson(ONES),
    "bernoulli": lambda: torch.ops.aten.bernoulli.p(ONES, 0.5),
    "multinomial": lambda: torch.multinomial(ONES, 32),
    "dropout": lambda: torch.nn.functional.dropout(ONES),
    "a GPU's dropout": lambda: torch.native_dropout(ONES, 0.5, True)[0],
    "weights": lambda: torch.nn.Linear(8, 8).weight,
}


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_draws_follow_its_own_seed_and_leave_the_generator_alone(draw):
    state, found = torch.get_rng_state(), []
    for seed in (0, 0, 1):
        with isolated(seed):
            found += [draw(), draw()]
            assert torch.equal(torch.get_rng_state(), state) and not is_traced()
    assert [torch.equal(found[0], x) for x in found[1:]] == [False, True, False, False, False]


@pytest.mark.parametrize("rewinds", [False, True])
def test_another_thread_draws_no_number_twice(rewinds):
    with ThreadPoolExecutor(1) as pool:
        with never_rewound() if rewinds else isolated(), torch.random.fork_rng(enabled=rewinds):
            during = pool.submit(torch.rand, 4).result()
        assert not torch.equal(pool.submit(torch.rand, 4).result(), during)


def test_a_collective_is_refused():
    distributed.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    try:
        with isolated(), pytest.raises(Unsupported, match="other ranks"):
            distributed.all_reduce(torch.ones(1))
    finally:
        distributed.destroy_process_group()
