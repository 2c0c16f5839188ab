"""The `forcebench` command's subcommands and options."""

import argparse
from pathlib import Path

from forcebench.integrations import PACKAGES

_RUN_EXAMPLES = """examples:
  forcebench run model=mace strategy=compile task=train system.atoms=192 out=DIR
  forcebench run suite=quick task=train
  forcebench run -m model=schnet,mace strategy=eager,custom_op

`forcebench list` shows every group, value and key."""


def _launch_epilog() -> str:
    packages = (package for package in PACKAGES.values() if package.commands)
    rows = (f"  {', '.join(one.commands):36}{one.name} {one.tried}\n" for one in packages)
    example = "forcebench launch mace_run_train --config=config.yaml"
    return f"trainers, and the releases that were tested:\n{''.join(rows)}\nexample:\n  {example}"


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="forcebench",
        description="Find the fastest way to get an interatomic potential's derivatives right.",
        epilog="exit status: 0 all as declared, 1 a wrong or unexpected result, 2 bad input",
    )
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser(
        "run",
        help="check and time a cell, a sweep or a suite",
        epilog=_RUN_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    run.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")
    run.add_argument("-m", "--multirun", action="store_true", help="sweep over values such as a,b")
    run.add_argument("-n", "--dry-run", action="store_true", help="check and list the cells only")
    launch = commands.add_parser(
        "launch",
        help="run a package's own trainer on forcebench's kernels",
        description="Run a package's own trainer, or any script, on forcebench's kernels.",
        epilog=_launch_epilog(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    launch.add_argument(
        "--strategy",
        default="auto",
        metavar="S",
        help="auto (the default) takes the fastest for each call, and may read tables; custom_op "
        "runs the exact kernels alone; also tabulated, custom_op_compile and tabulated_compile",
    )
    launch.add_argument(
        "--strict",
        action="store_true",
        help="stop at the first call that would not run on our kernels, or that fails a check",
    )
    launch.add_argument("program", metavar="COMMAND", help="a trainer (below), torchrun or python")
    launch.add_argument(
        "arguments", nargs=argparse.REMAINDER, default=[], metavar="ARGS", help="passed on"
    )
    prepare = commands.add_parser("prepare-lammps", help="make a checkpoint a LAMMPS pair style")
    prepare.add_argument("checkpoint", type=Path, metavar="CHECKPOINT", help="a package's own file")
    prepare.add_argument("out", type=Path, metavar="OUT.pt", help="for `pair_style mliap unified`")
    prepare.add_argument("--trust", action="store_true", help="allow a format that can run code")
    prepare.add_argument("--dtype", choices=("float32", "float64"), help="default the file's")
    prepare.add_argument("--head", metavar="H", help="one of several heads, branches or modalities")
    # No word starts with this prefix, so each is left to LAMMPS.
    lmp = commands.add_parser(
        "lmp",
        help="run LAMMPS with its own flags, as under mpirun",
        prefix_chars="\0",
        add_help=False,
    )
    lmp.add_argument("arguments", nargs=argparse.REMAINDER, default=[], metavar="ARGS")
    check = commands.add_parser("check", help="check the derivatives of your own model")
    check.add_argument(
        "factory", metavar="FILE.py:FACTORY", help="or MODULE:FACTORY; it makes the model"
    )
    check.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help="strategy, system, system.*, dtype, seed"
    )
    export = commands.add_parser("export", help="write energy and forces as one forward-only graph")
    export.add_argument("file", type=Path, metavar="FILE", help="ends in .onnx, .pt2 or .py")
    export.add_argument("--static", action="store_true", help="fix every size to the system's")
    export.add_argument(
        "--neighbours", type=int, metavar="N", help="static, with room for N per atom"
    )
    audit = commands.add_parser(
        "audit", help="list what an accelerator cannot take in a force graph"
    )
    audit.add_argument(
        "--ops", type=Path, metavar="FILE", help="the ops that it has; default PopTorch's"
    )
    for command in (export, audit):
        command.add_argument(
            "overrides",
            nargs="*",
            metavar="KEY=VALUE",
            help="model, model.*, system, system.*, dtype, seed",
        )
        command.add_argument("--stress", action="store_true", help="include the stress")
    init = commands.add_parser(
        "init",
        help="set up `asv continuous` for the model in your own repository",
        epilog="example: forcebench init model.factory=mypot.model:build strategy=eager,compile",
    )
    init.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="the cells; a,b sweeps")
    init.add_argument("-m", "--multirun", action="store_true", help=argparse.SUPPRESS)
    report = commands.add_parser("report", help="write DIR/site/index.html and the figures")
    report.add_argument("directory", type=Path, metavar="DIR", help="the out folder of a run")
    plot = commands.add_parser(
        "plot",
        help="draw time or memory against any key",
        epilog="example: forcebench plot results/local --x model.channels --out a.pdf task=train",
    )
    plot.add_argument("directory", type=Path, metavar="DIR", help="the out folder of a run")
    plot.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="only cells with a,b")
    plot.add_argument("--x", required=True, metavar="KEY", help="such as system.atoms or threads")
    plot.add_argument("--y", choices=("time", "memory"), default="time", help="default time")
    plot.add_argument("--out", required=True, type=Path, metavar="FILE", help=".pdf, .svg or .png")
    repro = commands.add_parser("repro", help="write a script that shows a record's failure")
    repro.add_argument("record", type=Path, metavar="RECORD.json", help="of a cell that failed")
    repro.add_argument(
        "overrides", nargs="*", metavar="KEY=PATH", help="the cell's files, if they have moved"
    )
    repro.add_argument("--out", required=True, type=Path, metavar="SCRIPT.py")
    compare = commands.add_parser("compare", help="find what is slower, larger or no longer right")
    compare.add_argument("first", type=Path, metavar="DIR_A", help="the out folder to compare with")
    compare.add_argument("second", type=Path, metavar="DIR_B", help="the out folder to judge")
    bisect = commands.add_parser(
        "bisect",
        help="test one cell for `git bisect run` in PyTorch's repository",
        epilog="exit status: 0 good, 1 bad, 125 this build cannot be tested, 128 bad input",
    )
    bisect.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help="the cell, and python=PATH"
    )
    bisect.add_argument(
        "--reason", metavar="TEXT", help="only a failure with this text is bad; skip the others"
    )
    bisect.add_argument(
        "--slower-than", type=float, metavar="MS", help="a longer step is bad; skip failures"
    )
    merge = commands.add_parser(
        "merge", help="validate other machines' records and add them to DIR"
    )
    merge.add_argument("directory", type=Path, metavar="DIR", help="the folder that gets them")
    merge.add_argument("sources", type=Path, nargs="+", metavar="FROM", help="out folders of runs")
    merge.add_argument("--machine", metavar="LABEL", help="give the incoming records this label")
    fetch = commands.add_parser("fetch", help="get public sets with DFT labels, checked by hash")
    fetch.add_argument("directory", type=Path, metavar="DIR", help="gets a folder for each")
    fetch.add_argument(
        "overrides", nargs="*", metavar="SET", help="acac, mlearn_si, deepmd_water_dft; default all"
    )
    fetch.add_argument(
        "--from", dest="mirror", type=Path, metavar="FOLDER", help="an earlier DIR, for no network"
    )
    listing = commands.add_parser("list", help="show every group's values, and the usable targets")
    for command in (run, init, repro, bisect, export, audit, listing):
        command.add_argument(
            "--config-dir", action="append", metavar="DIR", help="a folder of your own YAML groups"
        )
    return parser
