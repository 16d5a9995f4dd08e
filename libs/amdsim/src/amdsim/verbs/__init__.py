"""What can be done to a running simulation.

Each module here lists functions in `VERBS`. One takes the simulation and words, and returns what
to print; its name, parameters and docstring are its usage.
"""

import inspect
import pkgutil
from collections.abc import Callable, Sequence
from importlib import import_module

from amdcore.documents import unknown
from amdcore.errors import BadInput
from amdsim.simulation import Simulation

Verb = Callable[..., str]


def _all() -> dict[str, Verb]:
    modules = (
        import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)
    )
    return {verb.__name__.replace("_", "-"): verb for module in modules for verb in module.VERBS}


def _usage(name: str, verb: Verb) -> str:
    def word(parameter: inspect.Parameter) -> str:
        if parameter.kind is parameter.VAR_POSITIONAL:
            return f"{parameter.name.upper()}..."
        return (
            parameter.name.upper()
            if parameter.default is parameter.empty
            else f"[{parameter.name.upper()}]"
        )

    return " ".join([name, *map(word, list(inspect.signature(verb).parameters.values())[1:])])


def describe() -> dict[str, str]:
    return {_usage(name, verb): inspect.getdoc(verb) or "" for name, verb in _all().items()}


def perform(simulation: Simulation, words: Sequence[str]) -> str:
    known = _all()
    name, *arguments = words
    if name not in known:
        raise BadInput(unknown("action", name, known))
    try:
        inspect.signature(known[name]).bind(simulation, *arguments)
    except TypeError:
        raise BadInput(f"usage: {_usage(name, known[name])}") from None
    try:
        return known[name](simulation, *arguments)
    except ValueError as error:
        raise BadInput(f"{name}: {error}") from None
