# What staff read about a ticket in Slack.
create_ticket_button: Create ticket
open_ticket_button: Ticket {ticket}
ticket_pending: Creating a ticket.
ticket_failing: "Ticket sync is delayed and will be retried. {error}"
state_in_ticket: Handled in the ticket
ticket_unknown_author: Support
note_ticket_comment: "{name} commented in the ticket. It was not sent to the requester:"
note_ticket_reply: "{name} replied to the requester from the ticket:"
note_ticket_closed: The ticket was closed, which resolved this thread.
note_ticket_reopened: The ticket was reopened in the tracker.
note_ticket_deleted: Ticket {ticket} no longer exists in the tracker, so it is no longer synced.
note_ticket_status_unchanged: "The ticket's status could not be changed. {error}"
note_ticket_unsynced: "This was not synced with the tracker. {error}"
# What is written to the tracker.
ticket_requester: "Requester: {name}"
ticket_priority: "Priority: {priority}"
ticket_follow_up: Follows ticket {ticket}
ticket_message: "{name}: {text}"
ticket_answer: "{name} (AI): {text}"
ticket_edit: "A message was edited to: {text}"
ticket_deletion: A message was deleted in Slack.
ticket_file: "File {name}, in the thread: {url}"
ticket_moved: The conversation is no longer synced with this ticket.
