"""Reads each setting's meaning from the string under its field. Python drops those strings, so they cost no time."""

import ast
import inspect
from functools import cache
from itertools import pairwise
from typing import cast

from msgspec import Struct, structs

from skytui.model.settings import Settings


@cache
def setting_docs(section: type[Struct] = Settings) -> dict[str, str]:
    own = _field_docs(section)
    docs: dict[str, str] = {}
    for field in structs.fields(section):
        if isinstance(field.default, Struct):
            docs |= {f"{field.encode_name}.{key}": doc for key, doc in setting_docs(type(field.default)).items()}
        else:
            docs[field.encode_name] = own.get(field.name, "")
    return docs


def _field_docs(section: type) -> dict[str, str]:
    if section is Struct:
        return {}
    docs = _field_docs(section.__bases__[0])
    definition = cast(ast.ClassDef, ast.parse(inspect.getsource(section)).body[0])
    for pair in pairwise(definition.body):
        match pair:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(doc))):
                docs[name] = " ".join(doc.split()).removesuffix(".")
    return docs
