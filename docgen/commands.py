"""The reference of the commands, from the same definitions as their `--help`."""

from typing import Any

from typer.main import get_command

from pipeline.cli.app import app


def command_reference() -> str:
    """Return a Markdown section for each command. An option is described again only if it differs."""
    last_description: dict[str, str] = {}
    group: Any = get_command(app)
    sections = []
    for name, command in group.commands.items():
        usage = ["mindread", name]
        lines = []
        repeated = []
        for parameter in command.params:
            spelling = _spelling(parameter)
            if parameter.param_type_name == "argument":
                usage.append(spelling if parameter.required else f"[{spelling}]")
            description = _description(parameter)
            if last_description.get(spelling) == description:
                repeated.append(f"`{spelling.split()[0]}`")
            else:
                last_description[spelling] = description
                lines.append(f"- `{spelling}`: {description}")
        if repeated:
            lines.append(f"- {', '.join(repeated)}: As above.")
        parts = [f"## {name}", f"`{' '.join(usage)}`", command.help, "\n".join(lines)]
        sections.append("\n\n".join(parts))
    return "\n\n".join(sections)


def _spelling(parameter: Any) -> str:
    """Return how a parameter is typed, such as `--out DIR` or `--no-wait`."""
    value = str(parameter.metavar or parameter.name.upper())
    if parameter.param_type_name == "argument":
        return value
    if parameter.is_flag:
        return "/".join([*parameter.opts, *parameter.secondary_opts])
    return f"{parameter.opts[0]} {value}"


def _description(parameter: Any) -> str:
    if parameter.required and parameter.param_type_name == "option":
        return f"{parameter.help} Required."
    if parameter.default is None or parameter.default is False:
        return str(parameter.help)
    if parameter.default is True:
        return f"{parameter.help} Default: on."
    return f"{parameter.help} Default: `{parameter.default}`."
