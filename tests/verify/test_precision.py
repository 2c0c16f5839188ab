from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from forcebench.verify.precision import DefaultDtype, Widened


def test_only_this_thread_gets_the_dtype_and_with_all_its_digits():
    with ThreadPoolExecutor(1) as pool, DefaultDtype(torch.float64):
        assert pool.submit(torch.ones, 1).result().dtype == torch.float32
        made = torch.tensor(0.1), torch.full((), 0.1), torch.linspace(0, 0.2, 3)[1]
        assert [x.item() for x in made] == [0.1] * 3
        assert (torch.arange(2) / 2).dtype == torch.nn.Linear(1, 1).weight.dtype == torch.float64


def test_float32_that_is_asked_for_stays_unless_it_is_widened():
    def dtypes():
        asked = torch.ones(1, dtype=torch.float32), torch.arange(2).float(), torch.ones(1).float()
        return {x.dtype for x in asked}

    with DefaultDtype(torch.float64):
        assert dtypes() == {torch.tensor(np.ones(1, np.float32)).dtype} == {torch.float32}
    with Widened():
        assert dtypes() == {torch.float64}
