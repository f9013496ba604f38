"""A mypy plugin that gives `FrozenModel.but()` one optional keyword parameter for each field of the model."""

from collections.abc import Callable

from mypy.nodes import ARG_NAMED_OPT, Var
from mypy.plugin import MethodSigContext, Plugin
from mypy.subtypes import find_member
from mypy.types import FunctionLike, Instance, Type, get_proper_type

BASE_CLASS_NAME = "handoff.messages.FrozenModel"


class FrozenModelPlugin(Plugin):
    def get_method_signature_hook(self, fullname: str) -> Callable[[MethodSigContext], FunctionLike] | None:
        return build_signature if fullname.endswith(".but") else None


def build_signature(context: MethodSigContext) -> FunctionLike:
    model = get_proper_type(context.type)
    if not (isinstance(model, Instance) and model.type.has_base(BASE_CLASS_NAME)):
        return context.default_signature
    field_types = get_field_types(model)
    return context.default_signature.copy_modified(
        arg_names=list(field_types), arg_types=list(field_types.values()), arg_kinds=[ARG_NAMED_OPT] * len(field_types)
    )


def get_field_types(model: Instance) -> dict[str, Type]:
    names = [
        name
        for base in model.type.mro
        if base.has_base(BASE_CLASS_NAME)
        for name, symbol in base.names.items()
        if isinstance(symbol.node, Var) and not symbol.node.is_classvar and not name.startswith(("_", "model_config"))
    ]
    return {name: field_type for name in names if (field_type := find_member(name, model, model))}


def plugin(version: str) -> type[Plugin]:
    return FrozenModelPlugin
