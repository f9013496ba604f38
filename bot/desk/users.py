from typing import Literal

from handoff.fields import UserId, UserName
from handoff.messages import FrozenModel

Audience = Literal["members", "guests", "external"]


class User(FrozenModel):
    """A Slack user, as `users.info` describes them."""

    id: UserId
    name: UserName
    audience: Audience = "external"
    is_bot: bool = False
    email: UserName = ""  # Empty unless the app has the scope users:read.email.


Requester = User  # The type of `ctx.app` in a desk's tools: the author of the message being answered.
