"""A pydantic model to a schema, and tenon's result back to an instance.

Usage: pydantic_round_trip.py MODEL "Three boxes of pencils, and hurry."
"""

import json
import subprocess
import sys
from typing import Literal

from pydantic import BaseModel, Field


class Order(BaseModel):
    item: str = Field(max_length=40)
    quantity: int = Field(ge=1, le=1000)
    delivery: Literal["standard", "express"]


def extract(model: str, text: str) -> Order:
    schema = json.dumps(Order.model_json_schema())
    command = ["tenon", "run", model, "--json-schema", schema]
    done = subprocess.run(
        command, input=text.encode(), stdout=subprocess.PIPE, check=True
    )
    return Order.model_validate_json(done.stdout)


if __name__ == "__main__":
    print(repr(extract(sys.argv[1], sys.argv[2])))
