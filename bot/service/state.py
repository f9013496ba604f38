"""The components of a running service."""

from dataclasses import dataclass

from bot.desk.desk import Desk
from bot.engine.worker import Worker
from bot.slack.listeners import SlackListeners
from bot.slack.socket_mode import SocketModeConnection


@dataclass
class Service:
    desk: Desk
    worker: Worker
    listeners: SlackListeners
    socket: SocketModeConnection | None = None
    port: int | None = None
    metrics_port: int | None = None

    @property
    def is_listening(self) -> bool:
        return self.socket is None or self.socket.is_connected

    def get_health_error(self) -> str | None:
        if not self.is_listening:
            return "Slack's socket is down"
        if self.worker.store_error:
            return f"Redis is not accepting writes ({self.worker.store_error})"
        return None
