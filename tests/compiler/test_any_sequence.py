"""Whatever a user does between two calls, the next one equals eager's or is refused."""

import copy
import pickle

import pytest
import torch
from hypothesis import HealthCheck, settings
from hypothesis import strategies as draw
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from model_outputs import batch_for
from pair_network import PairNetwork, assert_as_eager
from tiny_structures import crystal, molecule
from torch import nn
from torch.nn.utils import parametrize

from forcebench import prepare
from forcebench.errors import Unsupported
from forcebench.models.layers import Activation

pytestmark = pytest.mark.usefixtures("without_inductor")


class Modal(PairNetwork):
    def pair(self, distances, batch):
        return self.net(distances) * (1.0 if self.training else 0.5)


def halved(module, inputs, output):
    return output / 2


class User(RuleBasedStateMachine):
    def __init__(self, strategy):
        super().__init__()
        self.model, self.hook, self.atoms, self.output = Modal(), None, crystal(), "forces"
        self.fast = prepare(self.model, strategy)

    def batch(self):
        return batch_for(self.model, self.atoms).to(self.model.shift.dtype)

    @invariant()
    def equals_eager(self):
        tolerance = 1e-10 if self.model.shift.dtype == torch.float64 else 1e-3
        assert_as_eager(self.fast, self.model, self.batch(), self.output, tolerance)

    @rule(
        make=draw.sampled_from([crystal, molecule]), output=draw.sampled_from(["energy", "forces"])
    )
    def other_batch_and_loss(self, make, output):
        self.atoms, self.output = make(), output

    @rule()
    def hook_or_unhook(self):
        self.hook = (
            self.hook.remove() if self.hook else self.model.net.register_forward_hook(halved)
        )

    @rule()
    def parametrize_or_undo(self):
        if parametrize.is_parametrized(layer := self.model.net[0]):
            parametrize.remove_parametrizations(layer, "weight")
        else:
            parametrize.register_parametrization(layer, "weight", nn.Tanh())

    @rule()
    def freeze_or_thaw(self):
        self.model.net[2].requires_grad_(not self.model.net[2].weight.requires_grad)

    @rule(through_prepared=draw.booleans())
    def train_or_eval(self, through_prepared):
        (self.fast if through_prepared else self.model).train(not self.model.training)

    @rule()
    def other_dtype(self):
        self.fast.to(torch.float32 if self.model.shift.dtype == torch.float64 else torch.float64)

    @rule()
    def other_attribute(self):
        self.model.scale = 3.0 - self.model.scale

    @rule(name=draw.sampled_from(["tanh", "silu"]))
    def other_submodule(self, name):
        self.model.net[1] = Activation(name)

    @rule(assign=draw.booleans())
    def load_state(self, assign):
        state = {name: 0.9 * x for name, x in self.model.state_dict().items()}
        self.fast.load_state_dict(state, assign=assign)

    @rule()
    def swap_in_an_average(self):
        for parameter in self.model.parameters():
            parameter.data = 1.05 * parameter.data

    @rule(by_pickle=draw.booleans())
    def go_on_with_a_copy(self, by_pickle):
        held = self.fast, self.model, self.hook
        if parametrize.is_parametrized(self.model.net[0]):  # torch can neither pickle nor part them
            return
        copied = pickle.loads(pickle.dumps(held)) if by_pickle else copy.deepcopy(held)
        self.model.scale = torch.nan  # the copy must not depend on the original
        self.fast, self.model, self.hook = copied

    @rule()
    def try_autocast(self):
        with torch.autocast("cpu", torch.bfloat16), pytest.raises(Unsupported, match="autocast"):
            self.fast(self.batch())


@pytest.mark.parametrize(
    ("strategy", "examples"),
    [
        ("custom_op", 20),
        ("compile", 3),
        pytest.param("compile", 20, marks=pytest.mark.slow),
        pytest.param("custom_op_compile", 20, marks=pytest.mark.slow),
    ],
)
def test_any_sequence_of_actions(strategy, examples):
    run_state_machine_as_test(
        lambda: User(strategy),
        settings=settings(
            max_examples=examples,
            stateful_step_count=12,
            deadline=None,
            derandomize=True,
            database=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
