"""Tools for the help desk of Plotwise, a made-up dashboard product. Replace the data with calls to your own systems."""

from bot.desk import Requester
from handoff import Context, tool

INVOICES = {
    "INV-1188": ("Team plan, January", 49.00, [49.00]),
    "INV-1189": ("Team plan, February", 49.00, [49.00]),
    "INV-1190": ("Team plan, March", 49.00, [49.00, 49.00]),
    "INV-1191": ("Two extra seats, March", 18.00, []),
}
SERVICES = {
    "Web app": "operational",
    "API": "operational",
    "Data sync": "degraded, running about 20 minutes late; a fix is rolling out",
    "Exports": "operational",
}


@tool(read_only=True)
def lookup_invoice(invoice_id: str) -> str:
    """Look up an invoice and the card charges made for it, by an id such as INV-1190."""
    item, total, charges = _get_invoice(invoice_id)
    charged = " and ".join(f"${charge:.2f}" for charge in charges) or "nothing yet"
    excess = sum(charges) - total
    note = f" That is a double charge: ${excess:.2f} too much." if excess > 0 else ""
    return f"{invoice_id}: {item}, total ${total:.2f}. Charged to the card: {charged}.{note}"


@tool(approval=True)
def issue_refund(invoice_id: str, amount: float) -> str:
    """Refund an amount in dollars to the card that paid an invoice."""
    _, _, charges = _get_invoice(invoice_id)
    if not 0 < amount <= sum(charges):
        raise ValueError(f"A refund must be above $0 and at most the ${sum(charges):.2f} charged for {invoice_id}.")
    return f"Refunded ${amount:.2f} on {invoice_id}. It reaches the card in 5 to 10 business days."


@tool(read_only=True)
def service_status() -> str:
    """Report whether each part of Plotwise is working right now."""
    return "\n".join(f"{service}: {status}" for service, status in SERVICES.items())


@tool(read_only=True)
def lookup_account(ctx: Context[Requester]) -> str:
    """Look up the account of the person who is asking."""
    # `ctx.app` comes from Slack, not from the model, so a prompt cannot select another user's account.
    return f"{ctx.app.name} ({ctx.app.id}): editor on the Team plan, 4 of 5 seats in use, two-factor authentication on."


def find_manager(ctx: Context[Requester], arguments: dict[str, object]) -> list[str]:
    """Return member ids, user group ids or emails. Look `ctx.app.email` up in your own directory here."""
    return ["manager@example.com"]


@tool(approval=find_manager)
def grant_access(application: str, ctx: Context[Requester]) -> str:
    """Give the person who is asking access to an application. Their manager is asked first."""
    return f"{ctx.app.name} now has access to {application}."


def _get_invoice(invoice_id: str) -> tuple[str, float, list[float]]:
    if invoice := INVOICES.get(invoice_id.strip().upper()):
        return invoice
    raise ValueError(f"There is no invoice {invoice_id}. Ask for the id under Settings > Billing > Invoices.")
