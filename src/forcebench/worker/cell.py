"""One cell from start to end: build, set up, gate, time, gate again."""

import traceback
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from itertools import islice
from pathlib import Path
from statistics import fmean, median
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from forcebench.core.batch import TENSOR_FIELDS, Batch
from forcebench.core.declared import cutoff_of, declared_elements, offered
from forcebench.core.settings import instantiate
from forcebench.errors import InputError
from forcebench.factories import own_module
from forcebench.gate import Gate
from forcebench.gate.probe import Probe
from forcebench.gate.reference import Reference
from forcebench.records import blank_record
from forcebench.strategies import Strategy, load_strategy
from forcebench.systems.sizes import require_within_limits
from forcebench.systems.workload import Workload
from forcebench.targets import Target
from forcebench.tasks import Loop, Task
from forcebench.tasks.simulation import Simulation
from forcebench.verify.comparison import Quantities
from forcebench.verify.precision import default_dtype
from forcebench.verify.verdict import Verdict
from forcebench.worker import caches, environment
from forcebench.worker.code import files_read
from forcebench.worker.failures import described_errors, status_of
from forcebench.worker.profiling import save_profile
from forcebench.worker.timing import Bursts, matmul_rate, sampled, timed
from forcebench.worker.yardstick import Yardstick

_DTYPES = {"float32": torch.float32, "float64": torch.float64}
_WARM_UP_SECONDS = 0.1
_STEPS_OBSERVED_AT_ONCE = 25


def run_job(job: dict[str, Any]) -> dict[str, Any]:
    """The measured fields of a record. Only bad input raises; any other failure is a status."""
    config = job["config"]
    if config["dtype"] not in _DTYPES:
        raise InputError(f"dtype must be {' or '.join(_DTYPES)}, not {config['dtype']!r}")
    torch.set_num_threads(config["threads"])
    cell = _Cell(job)
    try:
        with default_dtype(_DTYPES[config["dtype"]]):
            cell.run()
        status, reason = "ok", None
    except InputError:
        raise
    except Exception as error:
        status, reason = status_of(error, upstream=bool(config["model"].get("peer")))
        traceback.print_exc()
    if cell.verdict.reason:
        status, reason = "wrong", cell.verdict.reason
        print(described_errors(cell.verdict))
    if status != "ok" and cell.profile:
        with default_dtype(_DTYPES[config["dtype"]]):
            cell.profile()
    described = environment.describe(job, cell.target, cell.read) if hasattr(cell, "target") else {}
    outcome: dict[str, Any] = {"status": status, "reason": reason, "environment": described}
    if described.get("files"):
        outcome["paths_read"] = sorted(map(str, cell.read))  # for the runner, not for the record
    return blank_record() | outcome | cell.fields | cell.verdict.fields()


class _Cell:
    """Fills in `fields` as it goes, so that a failure keeps what was measured before it."""

    def __init__(self, job: dict[str, Any]) -> None:
        self.job, self.config = job, job["config"]
        self.verdict = Verdict()
        self.read: set[Path] = set()
        self.fields: dict[str, Any] = {"seconds": [], "metrics": {}}
        self.profile: Callable[[], dict[str, float]] | None = None  # until it has been taken

    def run(self) -> None:
        config, fields = self.config, self.fields
        self.target: Target = instantiate(config["target"])
        self.bursts = Bursts(self.target, self.job)
        self.task = instantiate(config["task"])
        workload = Workload.load(self.job["workload"])
        fields.update(atoms=workload.atoms, structures=len(workload.base))
        if isinstance(self.task, Simulation):
            from forcebench.worker.simulation import measure_simulation

            saved = self.job.get("checkpoint")
            from_config = partial(build_model, checkpoint=saved, elements=workload.elements)
            subject = self.task, self.job, self.target, workload, self.verdict
            fields |= measure_simulation(*subject, from_config)
            return
        if not isinstance(self.task, Task):
            from forcebench.worker.trainer import measure_trainer

            fields |= measure_trainer(self.task, self.job, self.target, workload, self.verdict)
            return
        whole = Probe(workload, torch.get_default_dtype(), self.target.device, config["seed"])
        probe = self.task.first_probe(whole.on(workload))

        build = partial(build_model, config, self.job.get("checkpoint"), workload.elements)
        model = self._noting_files(build).to(self.target.device)
        require_within_limits(workload, {"cutoff": cutoff_of(model)}, config["task"])
        if known := declared_elements(model):
            workload.require_elements(known)
        identity = environment.reference_identity(config, self.job.get("checkpoint"), self.target)
        reference = Reference(model, build, self.task, identity)
        self.task.configure(model)

        cached, start = caches.built_files(), perf_counter()
        strategy = _build_strategy(config["strategy"], model, self.task.stress)
        fast = self.target.deploy(strategy, self.task)
        preparing = perf_counter() - start
        gate = Gate(self.task, model, fast, reference, probe)
        self.verdict, batch = gate.verdict, gate.case.batch
        fields.update(atoms=len(batch.numbers), edges=len(batch.shifts), structures=len(batch.cell))

        def step() -> Quantities:
            return self.task.step(fast, gate.case)

        if folder := self.job.get("profile"):
            kind = self.task.trains, self.target.device.type == "cuda"
            self.profile = partial(save_profile, step, fast, model, Path(folder), *kind)
        first_step = timed(self.target, step)
        fields["setup_seconds"] = preparing + first_step
        fields["setup_cache"] = caches.cache_state(cached, fast.compilations)

        gate.before_timing(self.target.live_weights)
        fields["compilations"] = fast.compilations
        if not self.verdict.ok:
            return

        torch.cuda.empty_cache()  # what the gate took would crowd the workers that share the GPU
        warm_up = sampled(self.target, step, 1, min(_WARM_UP_SECONDS, config["min_seconds"]))
        fields["setup_seconds"] = preparing + max(first_step - median(warm_up), 0.0)
        warm = fast.compilations
        self.yardstick = Yardstick() if config.get("yardstick") else None
        if isinstance(self.task, Loop):
            self._measure_loop(self.task, gate)
        else:
            self._measure_step(step, gate)
        fields.update(self.bursts.fields())
        if self.yardstick:
            fields["yardstick_seconds"] = self.yardstick.samples(len(fields["seconds"]))
        self._measure_extras(step, gate)
        fields["metrics"] |= strategy.metrics()
        gate.after_timing(self.target.dynamic_shapes and getattr(strategy, "dynamic_shapes", True))
        fields.update(compilations=fast.compilations, recompilations=fast.compilations - warm)

    def _noting_files(self, build: Callable[[], nn.Module]) -> nn.Module:
        if not own_module(model := self.config["model"]):
            return build()
        with files_read() as self.read:
            # Readers that are not written in Python, such as h5py, are not seen to open theirs.
            self.read.update(Path(x).absolute() for x in model.values() if isinstance(x, str))
            return build()

    def _measure_step(self, step: Callable[[], object], gate: Gate) -> None:
        self.fields["seconds"] = self.bursts.steps(step, self.yardstick)
        usage = self.target.observe(step)
        resident = [*_model_tensors(gate.model), *_batch_tensors(gate.case.batch)]
        if usage.peak_bytes is not None:
            self.fields["peak_bytes"] = usage.peak_bytes + _bytes(resident)
        self.fields["matmul_flops"] = usage.matmul_flops

    def _measure_loop(self, task: Loop, gate: Gate) -> None:
        run = partial(task.run, gate.fast, gate.probe)
        # Before the timing, while a cache that grows with each new size has yet to fill.
        one_step = self.target.observe(lambda: deque(islice(run(), 2), maxlen=0))
        loop, pieces = run(), (task.steps + 1) // _STEPS_OBSERVED_AT_ONCE + 1
        advance = [lambda: deque(islice(loop, _STEPS_OBSERVED_AT_ONCE), maxlen=0)] * pieces
        usage = self.target.observe(*advance)
        if usage.peak_bytes is not None:
            self.fields["peak_bytes"] = usage.peak_bytes + _bytes(_model_tensors(gate.model))
        self.fields["matmul_flops"] = usage.matmul_flops and usage.matmul_flops // task.steps
        self.fields["seconds"] = seconds = self.bursts.loops(run, task.steps, self.yardstick)
        self.fields["metrics"] = metrics = task.conclude(gate, fmean(seconds))
        self.fields["curves"] = dict(task.curves)
        if usage.retained_bytes is not None and one_step.retained_bytes is not None:
            metrics["memory_growth_bytes"] = max(usage.retained_bytes - one_step.retained_bytes, 0)

    def _measure_extras(self, step: Callable[[], Quantities], gate: Gate) -> None:
        labels = None if gate.probe.rattle else gate.probe.workload.expanded().forces
        if labels is not None and (forces := step().get("forces")) is not None:
            squares = np.square(forces.detach().cpu().numpy() - labels)
            self.fields["metrics"]["label_rmse_ev_per_angstrom"] = float(squares.mean() ** 0.5)
        untimed_work = offered(gate.model, "untimed_work")
        if untimed_work and (work := untimed_work(gate.case.batch)):
            work()
            least = self.config["min_samples"], self.config["min_seconds"] / 10
            self.fields["overhead_seconds"] = sampled(self.target, work, *least)
        self.fields["matmul_rate"] = matmul_rate(self.target, gate.probe.dtype)
        if profile := self.profile:
            self.profile = None
            self.fields["metrics"] |= profile()


def build_model(config: dict[str, Any], checkpoint: str | None, elements: list[int]) -> nn.Module:
    torch.manual_seed(config["seed"])
    if checkpoint:
        checkpoints, given = import_module("forcebench.checkpoints"), config["model"]
        if given.get("peer"):
            return checkpoints.load_upstream(checkpoint, given["family"], given["trust_checkpoint"])
        return checkpoints.load_converted(Path(checkpoint))
    model = instantiate(config["model"], elements=elements)
    if not isinstance(model, nn.Module):
        raise InputError(f"{config['model']['_target_']} must return a torch.nn.Module")
    return model


def _build_strategy(config: dict[str, Any], model: nn.Module, stress: bool) -> Strategy:
    options = {key: value for key, value in config.items() if value is not None}
    if "_target_" in options:
        return instantiate(options, model=model, stress=stress)
    name = options.pop("name")
    name = options.pop("module", name)
    if offered(model, "package_model"):
        from forcebench.accelerating.in_matrix import strategy_for

        return strategy_for(name, model, stress, **options)
    return load_strategy(name)(model, stress, **options)


def _model_tensors(model: nn.Module) -> list[Tensor]:
    return [*model.parameters(), *model.buffers()]


def _batch_tensors(batch: Batch) -> list[Tensor]:
    topologies = [tensor for one in batch._topologies.values() for tensor in one.values()]
    return [getattr(batch, name) for name in TENSOR_FIELDS] + topologies


def _bytes(tensors: Iterable[Tensor]) -> int:
    storages = (tensor.untyped_storage() for tensor in tensors)
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())
