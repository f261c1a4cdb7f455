"""The names, arguments and options that the docs show, which users' programs depend on.

`python -m tests.surface` writes them to surface.txt, where a change shows in review. The fields of
stored files are held by their fixtures, in model_files/ and output_files/.
"""

import inspect
import re
from dataclasses import fields, is_dataclass
from importlib import import_module
from pathlib import Path

from invarep.cli.app import app

ROOT = Path(__file__).parents[1]
PINNED = Path(__file__).with_suffix(".txt")
PACKAGES = ["datasets", "distributed", "metrics", "paper", "torch"]
MODULES = ["invarep", *(f"invarep.{package}" for package in PACKAGES)]


def lines():
    manual = " ".join(page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))
    shown = set(re.findall(r"[`.](\w+)[`(]", manual))
    for module in map(import_module, MODULES):
        for name in sorted(module.__all__):
            yield from described(f"{module.__name__}.{name}", getattr(module, name), shown)
    for name, command in sorted(app.commands.items()):
        options = (option.opts[0] + "!" * option.required for option in command.params)
        yield f"invarep {name} " + " ".join(sorted(options, key=lambda o: o * o.startswith("-")))


def described(name, thing, shown):
    """A line for the thing, and one for each member that the manual or its docstring names."""
    yield name + (signature(thing) if inspect.isfunction(thing) or hasattr(thing, "fit") else "")
    if inspect.isclass(thing):
        ours = [base for base in thing.__mro__ if base.__module__.startswith("invarep")]
        members = {key for base in ours for key in vars(base)} | set(getattr(thing, "_fields", ()))
        members |= {field.name for field in fields(thing)} if is_dataclass(thing) else set()
        listed = re.findall(r"^ *([\w, ]+) : ", thing.__doc__ or "", re.MULTILINE)
        for member in sorted(members & {*shown, *re.findall(r"\w+", " ".join(listed))}):
            if not member.startswith(("_", "set_")):  # scikit-learn adds the set_*_request
                yield from described(f"{name}.{member}", getattr(thing, member, None), shown)


def signature(function):
    given = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    return str(inspect.Signature(bare))


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in lines()))
