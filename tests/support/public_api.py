"""The public API as lines of text: to pin it, and for the reference page."""

import functools
import importlib
import importlib.util
import inspect
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PINS, REFERENCE = ROOT / "tests" / "public_api.txt", ROOT / "docs" / "api.md"
MODULES = [
    "rknnzero",
    *(f"rknnzero.{name}" for name in ("memory", "mock", "compat", "deploy", "experimental", "vision")),
    "rknnzero_sys",
]
PLUGIN = "pytest_rknnzero"  # pinned here, and described in mock.md
OPERATIONS = "rknnzero.deploy.operations"  # it needs pyinfra, and so Python 3.10
# Classes whose objects users get from the library, and never make.
NOT_CONSTRUCTED = ("Buffer", "DeclaredModel", "Fault", "Library", "Manifest", "Recording", "Tensor")
# Private classes whose objects users still get, by the way to one.
HANDED_OUT = {
    "rknnzero.BoardFacts.clock": "rknnzero.Clock",
    "rknnzero.Recording.runs[]": "rknnzero.RecordedRun",
    "rknnzero.Session.memory_usage": "rknnzero.MemoryUsage",
    "rknnzero.Session.versions": "rknnzero.Versions",
    "rknnzero.compat.InferenceSession.get_inputs()[]": "rknnzero.compat.NodeArg",
    "rknnzero.compat.InferenceSession.get_modelmeta()": "rknnzero.compat.ModelMetadata",
    "rknnzero.compat.RKNNLite.rknn_runtime": "rknnzero.compat.Runtime",
    "rknnzero.compat.RKNNLite.rknn_runtime.get_tensor_attr()": "rknnzero.compat.TensorAttr",
    "rknnzero.deploy.Manifest.samples[]": "rknnzero.deploy.Sample",
    "rknnzero.mock.MockRuntime.contexts[]": "rknnzero.mock.ContextReport",
    "rknnzero.mock.MockRuntime.descriptors[]": "rknnzero.mock.Place",
}
PROTOCOLS = ("__enter__", "__call__", "__getitem__", "__array__", "__buffer__")


def is_ours(kind):
    return kind.__module__.startswith("rknnzero")


def exports(module_name):
    module = importlib.import_module(module_name)
    return [(name, getattr(module, name)) for name in module.__all__ if not inspect.ismodule(getattr(module, name))]


@functools.cache
def attributes(kind):
    """Those that its methods set."""
    # `inspect` looks for a class in its `__module__`, which is the public package and not its file.
    items = [inspect.unwrap(item) for item in vars(kind).values() if inspect.isfunction(item)]
    written = [item for item in items if Path(item.__code__.co_filename).is_file()]
    return re.findall(r"^ +self\.([a-z]\w*)(?::[^=\n]+)? = ", "".join(map(inspect.getsource, written)), re.MULTILINE)


def handed_out(way):
    module, _, name = HANDED_OUT[way].rpartition(".")
    return getattr(importlib.import_module(module), name)


def members(kind):
    found = {}
    for base in reversed([base for base in kind.__mro__ if is_ours(base)]):
        found |= {name: None for name in attributes(base) if name not in found}
        found |= {name: None for name in getattr(base, "__annotations__", ()) if not name.startswith("_")}
        found |= {name: item for name, item in vars(base).items() if not name.startswith("_") or name in PROTOCOLS}
    return [(name, getattr(item, "__func__", item)) for name, item in found.items()]


def parameters(function):
    if inspect.isclass(function):
        function = function.__init__
        if not inspect.isfunction(function):
            return []
    found = inspect.signature(function).parameters.values()
    return [p.replace(annotation=p.empty) for p in found if p.name not in ("self", "cls", "_cls")]


def is_called(item):
    if inspect.isclass(item):
        return item.__name__ not in NOT_CONSTRUCTED and not issubclass(item, (BaseException, tuple))
    return inspect.isfunction(item)


def call_promises(name, function):
    for position, parameter in enumerate(parameters(function)):
        if parameter.kind is parameter.VAR_POSITIONAL or parameter.kind is parameter.VAR_KEYWORD:
            yield f"{name}({str(parameter).rstrip(parameter.name)})"
            continue
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"{name}({parameter.name} at {position})"
        if parameter.kind is not parameter.POSITIONAL_ONLY:
            yield f"{name}({parameter.name} by name)"
        if parameter.default is not parameter.empty:
            yield f"{name}({parameter.name} defaults to {parameter.default!r})"
    required = [p.name for p in parameters(function) if p.default is p.empty and "VAR" not in p.kind.name]
    yield f"{name}(requires {', '.join(required) or 'nothing'})"


def item_promises(name, item):
    yield name
    if inspect.isclass(item):
        bases = [base.__name__ for base in item.__mro__[1:] if base is not object]
        yield from (f"{name} is a {base}" for base in bases if base in public_names() or base.endswith("Error"))
        yield from member_promises(name, item)
    if is_called(item):
        yield from call_promises(name, item)
    elif isinstance(item, int):
        yield f"{name} = {item}"


def member_promises(name, kind):
    yield from (f"{name}[{position}] is {field}" for position, field in enumerate(getattr(kind, "_fields", ())))
    for member, value in members(kind):
        yield from item_promises(f"{name}.{member}", value)


def public_names():
    return {name for module in MODULES for name in importlib.import_module(module).__all__}


def command_promises():
    import typer.main

    from rknnzero.cli._app import app

    root = typer.main.get_command(app)
    for name, command in {"": root, **root.commands}.items():
        prefix = f"$ rknnzero {name}".strip()
        yield prefix
        arguments = [item for item in command.params if item.param_type_name == "argument"]
        yield from (f"{prefix}: argument {position} is {item.name}" for position, item in enumerate(arguments))
        yield f"{prefix}: requires {', '.join(item.name for item in command.params if item.required) or 'nothing'}"
        for item in command.params:
            if item not in arguments:
                kind = "a flag" if item.is_flag else "an option"
                yield from (f"{prefix}: {flag} is {kind}" for flag in [*item.opts, *item.secondary_opts])


def can_check(promise):
    return not promise.startswith(OPERATIONS) or importlib.util.find_spec("pyinfra") is not None


def promises():
    found = set(command_promises())
    for module in filter(can_check, [*MODULES, PLUGIN, OPERATIONS]):
        for name, item in exports(module):
            found.update(item_promises(f"{module}.{name}", item))
    for way in HANDED_OUT:
        found.update(member_promises(way, handed_out(way)))
    return found


def pinned():
    return set(PINS.read_text().splitlines())


def signature(function):
    return re.sub(r"<class '([\w.]+)'>", r"\1", str(inspect.Signature(parameters(function))))


def summary(item):
    text = inspect.cleandoc(vars(item).get("__doc__") or "") if inspect.isclass(item) else inspect.getdoc(item) or ""
    if re.match(r"Alias for field|\w+\(.*\)$", text):  # what namedtuple writes
        return ""
    return " ".join(text.split("\n\n")[0].split())


def member_lines(own):
    bare, lines = [], []
    for key, value in own:
        call = signature(value) if inspect.isfunction(value) else ""
        if text := summary(value) if call or isinstance(value, property) else "":
            lines.append(f"- `{key}{call}` {text}")
        else:
            bare.append(f"`{key}{call}`")
    return [f"- {', '.join(bare)}"] * bool(bare) + lines


def reference():
    lines = ["# API reference", "", "Written by `scripts/public-api`. `help()` shows each item's whole docstring."]
    for module in MODULES:
        lines += ["", f"## {module}"]
        for name, item in exports(module):
            if not (inspect.isclass(item) or inspect.isfunction(item)):
                lines += ["", f"**`{name}`**"]
                continue
            call = signature(item) if inspect.isfunction(item) or (is_called(item) and parameters(item)) else ""
            lines += ["", f"**`{name}{call}`** {summary(item)}".strip()]
            own = [] if inspect.isfunction(item) else [m for m in members(item) if not m[0].startswith("_")]
            documented = [base for base in getattr(item, "__mro__", ())[1:] if base.__name__ in public_names()]
            inherited = {key for base in documented for key in (*dir(base), *dict(members(base)))}
            own = [(key, value) for key, value in own if key not in inherited]
            lines += [""] * bool(own) + member_lines(own)
    lines += ["", "## Objects that you get, and never make"]
    for way in HANDED_OUT:
        lines += ["", f"**`{way.removeprefix('rknnzero.')}`**", "", *member_lines(members(handed_out(way)))]
    return "\n".join(lines) + "\n"
