"""Carries the inventory over gRPC. Fields are matched by name, so the two cannot drift apart."""

from dataclasses import asdict, fields
from typing import Any

from amdcore import model
from amdcore.proto import inventory_pb2


def encode(inventory: model.Inventory) -> inventory_pb2.Inventory:
    return inventory_pb2.Inventory(**asdict(inventory))


def decode(message: inventory_pb2.Inventory) -> model.Inventory:
    inventory: model.Inventory = _decode(message)
    return inventory


def _decode(message: Any) -> Any:
    if isinstance(message, str):
        return message
    cls = getattr(model, message.DESCRIPTOR.name)
    values = {}
    for field in fields(cls):
        descriptor = message.DESCRIPTOR.fields_by_name[field.name]
        value = getattr(message, field.name)
        if descriptor.is_repeated:
            value = tuple(map(_decode, value))
        elif descriptor.has_presence and not message.HasField(field.name):
            value = None
        values[field.name] = value
    return cls(**values)
