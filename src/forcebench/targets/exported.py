"""What the targets that run an exported force graph share."""

from pathlib import Path

from forcebench.errors import Unsupported
from forcebench.exporting.formats import Format, Runner
from forcebench.strategies import Strategy
from forcebench.strategies.eager import Eager
from forcebench.targets import Subject
from forcebench.targets.cpu import Cpu
from forcebench.targets.deployed import Exported
from forcebench.tasks import Task


class ExportTarget(Cpu):
    """`neighbours` is the room for each atom in a `static` graph; None fits it to the system."""

    form: Format
    live_weights = False

    def __init__(self, static: bool = False, neighbours: int | None = None) -> None:
        self.require()
        self.dynamic_shapes, self.neighbours = not static, neighbours

    @classmethod
    def require(cls) -> None:
        cls.form.require()

    def load(self, path: Path) -> Runner:
        return self.form.load(path)

    def deploy(self, strategy: Strategy, task: Task) -> Subject:
        if task.second_order:
            raise Unsupported("a force graph runs forwards only, and has no second derivative")
        if type(strategy) is not Eager:
            raise Unsupported("a force graph is traced from the plain model: use strategy=eager")
        static = not self.dynamic_shapes
        return Exported(strategy.model, self.form, self.load, task.stress, static, self.neighbours)
