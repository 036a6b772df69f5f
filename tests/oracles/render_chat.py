"""Renders chat templates with jinja2, set up as transformers sets it up.

Reads a list of `[source, variables]` on stdin. Prints a list with each one's text, or null where
the template raised an error.
"""

import json
import sys
from datetime import datetime
from functools import cache, partial
from typing import Any, NoReturn

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment


def raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def strftime_now(pattern: str) -> str:
    return datetime.now().astimezone().strftime(pattern)


def render(template: Template, variables: dict[str, Any]) -> str | None:
    # transformers drops a null content, which arrives here as empty.
    for message in variables.get("messages", []):
        if "tool_calls" in message and not message["content"]:
            del message["content"]
    try:
        return template.render(variables, tools=None, add_generation_prompt=True)
    except (TemplateError, TypeError, AttributeError):
        return None


def main() -> None:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
    environment.globals |= {
        "raise_exception": raise_exception,
        "strftime_now": strftime_now,
    }
    compiled = cache(environment.from_string)
    cases = json.load(sys.stdin.buffer)
    json.dump(
        [render(compiled(source), variables) for source, variables in cases], sys.stdout
    )


if __name__ == "__main__":
    main()
