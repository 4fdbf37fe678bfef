"""`tinykiln demo`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from tinykiln.base.errors import InputError
from tinykiln.base.notices import warn
from tinykiln.cli import summaries, terminal
from tinykiln.cli.doctor import check_target
from tinykiln.cli.runs import run_flow

_MARK = "# Written by `tinykiln demo`, which replaces this file."
_PREPARE = f"""\
{_MARK}
data: digits.npz
preprocess:
  - {{step: zca, regularization: 0.1}}
out: prepared
"""
_BUILD = f"""\
{_MARK}
name: digits
model: digits.onnx
data: digits.npz
transform: prepared/transform.h5  # the whitening that the model was trained on
raw_input: true                   # compile it in, so that firmware feeds plain pixels
targets: [{{targets}}]
out: bundle
"""


def demo(
    *,
    out: Annotated[Path, Parameter(help="The folder for all that the demo makes.")] = Path("demo"),
    json: terminal.JsonFlag = False,
) -> None:
    """Whiten handwritten digits, train a small CNN, and build it. Needs no download."""
    from tinykiln.cli.demo_model import save_digits, train_cnn
    from tinykiln.config.pipeline import Pipeline
    from tinykiln.config.targets import TargetSpec
    from tinykiln.targets import check_tools

    out = out.expanduser().absolute()
    check_tools(TargetSpec(name="host"))
    _claim(out)
    targets = "host, cortex-m4"
    if not (device := check_target(TargetSpec(name="cortex-m4")))["usable"]:
        targets = "host"
        warn(f"The demo built for the host only. {device['detail']}")
    say = terminal.show if not json else lambda text: None

    say("1/3 Preparing scikit-learn's digits with ZCA whitening")
    (out / "prepare.yaml").write_text(_PREPARE)
    save_digits(out / "digits.npz")
    prepared = run_flow("prepare", Pipeline.load(out / "prepare.yaml"))

    say("2/3 Training a small CNN on the result")
    with terminal.showing_progress("torch"):
        train_cnn(prepared.out, out / "digits.onnx")

    say(f"3/3 Building it for {targets}\n")
    (out / "build.yaml").write_text(_BUILD.format(targets=targets))
    built = run_flow("build", Pipeline.load(out / "build.yaml"))
    if json:
        terminal.show_json(summaries.as_json(built))
        return
    summaries.show_result("build", built)
    terminal.show(
        f"\nTo go on, copy and edit {out / 'build.yaml'}, and give it to `tinykiln build`."
    )


def _claim(out: Path) -> None:
    """Take a new or empty folder, or one that an earlier demo wrote."""
    config = out / "prepare.yaml"
    is_ours = config.is_file() and config.read_bytes().startswith(_MARK.encode())
    if out.exists() and not is_ours and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f'"{out}" holds files of your own. Choose another folder with --out.')
    out.mkdir(parents=True, exist_ok=True)
