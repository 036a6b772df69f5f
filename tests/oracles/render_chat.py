"""Renders chat templates with jinja2, set up as transformers sets it up.

Reads `{"source": ..., "cases": [variables, ...]}` on stdin. Prints a list with each case's text,
or null where the template raised an error.
"""

import json
import sys
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment


def raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def strftime_now(pattern: str) -> str:
    return datetime.now().astimezone().strftime(pattern)


def render(template: Template, variables: dict[str, Any]) -> str | None:
    try:
        return template.render(variables, tools=None, add_generation_prompt=True)
    except TemplateError:
        return None


def main() -> None:
    request = json.load(sys.stdin.buffer)
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    helpers = {"raise_exception": raise_exception, "strftime_now": strftime_now}
    template = environment.from_string(request["source"], globals=helpers)
    json.dump([render(template, case) for case in request["cases"]], sys.stdout)


if __name__ == "__main__":
    main()
