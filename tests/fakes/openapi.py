"""Holds a simulator's traffic to its vendor's OpenAPI file, so that it cannot simply agree with our client."""

import functools
import json
import os
from pathlib import Path

DATA = Path(os.environ.get("SKYTUI_TEST_DATA") or Path(__file__).parents[3] / "shared" / "data")


@functools.cache
def contract(file, amend=None):
    """Return None if the file is absent, since it is not ours to commit. test_both.py then reports a skip."""
    path = DATA / "specs" / file
    if not path.is_file():
        if DATA.is_dir() and os.environ.get("CI"):
            raise FileNotFoundError(f"{DATA} lacks specs/{file}, so a simulator would run unchecked.")
        return None
    document = json.loads(path.read_text())
    if amend:
        amend(document)
    return Contract(document)


class Contract:
    def __init__(self, document):
        self._document = document

    def request_faults(self, method, path, query, body):
        """`path` is as the file has it, with `{id}`. What the file does not name is a fault, too."""
        operation = self._document["paths"].get(path, {}).get(method.lower())
        if operation is None:
            return ["no such operation"]
        parameters = {each["name"]: each["schema"] for each in map(self._resolved, operation.get("parameters", ()))}
        faults = [f"unknown parameter {name}" for name in query if name not in parameters]
        for name in query.keys() & parameters.keys():
            faults += self._faults(parameters[name], self._typed(query[name], parameters[name]))
        if "requestBody" not in operation:
            return faults + ([] if body is None else ["it takes no body"])
        schema = operation["requestBody"]["content"]["application/json"]["schema"]
        return faults + self._faults({"allOf": [schema], "unevaluatedProperties": False}, body)

    def reply_faults(self, method, path, status, body):
        replies = self._document["paths"][path][method.lower()]["responses"]
        reply = replies.get(str(status), replies.get("default"))
        if reply is None:
            return [f"it never answers {status}"]
        kinds = list(self._resolved(reply).get("content", {}).values())
        return self._faults(kinds[0]["schema"], body) if kinds else [] if body is None else ["it has no body"]

    def _faults(self, schema, value):
        from jsonschema import Draft202012Validator

        validator = Draft202012Validator(schema | {"components": self._document["components"]})
        return [f"{error.json_path}: {error.message[-300:]}" for error in validator.iter_errors(value)]

    def _resolved(self, node):
        if "$ref" not in node:
            return node
        return functools.reduce(dict.__getitem__, node["$ref"].split("/")[1:], self._document)

    def _typed(self, text, schema):
        kind = self._resolved(schema).get("type")
        return text.split(",") if kind == "array" else json.loads(text) if kind in ("integer", "boolean") else text
