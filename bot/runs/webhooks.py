"""Queues the desk's webhooks for an event."""

from hashlib import sha256

from bot.desk.config.models import WebhookConfig, WebhookEvent
from bot.runs.outbox import Webhook
from bot.runs.unit_of_work import UnitOfWork

ROUTE_KEYS = ("agent", "cause", "queue", "priority")  # The only details sent for a private queue.


def enqueue_webhooks(unit_of_work: UnitOfWork, event: WebhookEvent, **event_details: str) -> None:
    run = unit_of_work.run
    card = run.escalation.cards[-1] if run.escalation.cards else None
    details = {
        "requester": run.requester.id,
        "agent": run.conversation.agent_name,
        "holder": run.ownership.assignee_id,
        "cause": card.cause if card else "",
        "reason": card.reason if card and card.queue_name == run.queue.name else "",
        "request": run.request.first_excerpt,
        "queue": run.queue.name,
        "priority": run.queue.priority,
        **event_details,
    }
    if run.queue.is_private or run.queue.is_text_withheld:
        details = {key: value if key in ROUTE_KEYS else "" for key, value in details.items()} | {"run": "", "link": ""}
    elif run.thread.is_private:
        details |= {"reason": "", "request": ""}
    for index, webhook in enumerate(unit_of_work.desk.config.webhooks):
        if event in webhook.events:
            item = Webhook(webhook_index=index, url_digest=hash_webhook_url(webhook), event=event, details=details)
            unit_of_work.enqueue_outbox_item(item)


def hash_webhook_url(webhook: WebhookConfig) -> str:
    return sha256(str(webhook.url).encode()).hexdigest()[:16]
