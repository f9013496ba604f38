# Queues, priorities, SLAs, snoozing and approvers. What requesters read:
default_queue: General support
choose_queue: I've called a person, but nobody can read your message yet. Choose the team that may read it.
queue_chosen: Thank you. That team can now read your message, and will reply in this thread.
continued_in_dm: I've sent you a direct message, so that we can continue there.
request_split: That is now a request of its own. The reply will be in its thread.
approval_still_pending: I'm treating that as a new request. Your earlier one still awaits approval. To change or withdraw it, reply in its thread.
approver_asked: This needs approval, so I've asked the approver. They will see anything more that you write in this thread.
approver_updated: This still needs approval. The approver can see your message.
nudge: Do you still need help with this? Reply here if so. Otherwise this request will be closed.
closed_silent: This request was closed, because there was no reply. Write here if you still need help.

# What staff read:
cause_moved: Moved here from another queue
cause_no_approver: A tool call needs approval, and no approver could be reached
trace_moved_move: Moved to another queue
cause_approval_timeout: A tool call needs approval, and no approver has answered
text_withheld: The requester has not chosen a queue yet, so nothing changed.
not_approver: You are not an approver of this request.
snooze_in_past: That time has passed, so nothing changed.
snooze_over: The snooze on the thread from {name} is over.
sla_warning_first_response: "The first response is due soon: {name}"
sla_breach_first_response: "The first response is overdue: {name}"
sla_warning_resolution: "The resolution is due soon: {name}"
sla_breach_resolution: "The resolution is overdue: {name}"
note_handover: "{name} handed this over:"
note_split: The requester made their last message a request of its own.
note_denial_reason: "The reason for the denial:"
