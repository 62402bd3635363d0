"""How Nebius refuses, and the validation rules (buf.validate) that its SDK's descriptors carry."""

import re

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, OneofDescriptorProto
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from grpc import StatusCode
from nebius.api.google.rpc import Status
from nebius.api.nebius.common import v1 as common

# Field numbers in buf/validate/validate.proto, which the SDK does not bring along.
_RULES, _ONEOF_REQUIRED, _STRING, _REPEATED, _EXPRESSION, _REQUIRED = 1159, 1, 14, 18, 23, 25
_LONGEST, _PATTERN, _MOST_ITEMS, _TEXT = 3, 6, 2, 3


class Refusal(Exception):
    def __init__(self, code, message, **detail):
        self.code, self.message = StatusCode[code], message
        details = [Status.__REGISTRY__.pack_any(common.ServiceError(**detail))] if detail else []
        self.status = Status(code=self.code.value[0], message=message, details=details)


class ContractViolation(Exception):
    pass


def sold_out():
    violation = common.NotEnoughResources.Violation(resource_type="vm", message="VM schedule timeout")
    detail = common.NotEnoughResources(violations=[violation])
    return Refusal("RESOURCE_EXHAUSTED", "Not enough resources", not_enough_resources=detail)


def require(condition, message):
    if not condition:
        raise Refusal("INVALID_ARGUMENT", message)


def validate(message):
    descriptor = message.get_descriptor()
    for oneof in descriptor.oneofs:
        if _rules_of(oneof, OneofDescriptorProto()).get(_ONEOF_REQUIRED) and not message.WhichOneof(oneof.name):
            raise ContractViolation(f"{descriptor.name} needs its {oneof.name}")
    for field in descriptor.fields:
        value = getattr(message, field.name)
        present = message.HasField(field.name) if field.has_presence else bool(value)
        if not _obeys(_rules_of(field, FieldDescriptorProto()), value, present):
            raise ContractViolation(f"{descriptor.name}.{field.name} cannot be {value!r}")
        for inner in (value if field.is_repeated else [value]) if present else ():
            if hasattr(inner, "WhichOneof"):
                validate(inner)


def _obeys(rules, value, present):
    if not present:
        return not rules.get(_REQUIRED)
    string, repeated = _fields(rules.get(_STRING, b"")), _fields(rules.get(_REPEATED, b""))
    most = string.get(_LONGEST) or repeated.get(_MOST_ITEMS)
    name = re.fullmatch(r"this\.name\.matches\('(.*)'\)", _fields(rules.get(_EXPRESSION, b"")).get(_TEXT, b"").decode())
    return (
        (not most or len(value) <= most)
        and (_PATTERN not in string or re.search(string[_PATTERN].decode(), value))
        and (not name or re.search(name[1], value.name))
    )


def _rules_of(descriptor, proto):
    descriptor.CopyToProto(proto)  # GetOptions would first load every service that Nebius has.
    return _fields(_fields(proto.options.SerializeToString()).get(_RULES, b""))


def _fields(encoded):
    return {field.field_number: field.data for field in UnknownFieldSet(Empty.FromString(encoded))}
