# What staff read.
cause_escalated: The AI asked for a person
cause_asked: The requester asked for a person
cause_promised: The AI said that a person was called
cause_declined: The model declined the request
cause_transfer_refused: A transfer was refused
cause_dead_end: The AI got stuck
cause_guard: A guard stopped the AI
cause_outcome_unknown: "A tool was interrupted: outcome unknown"
cause_outage: The model is unavailable
cause_failing: This thread keeps failing
cause_undeliverable: A reply could not be posted
cause_audience: The agent is not open to this requester
cause_paused: The AI is paused
cause_approval: A tool call needs approval
cause_suggestion: A draft answer needs checking
cause_claimed: Staff stepped in
cause_lapsed: The requester is still waiting for the holder
cause_holder_left: The holder left the support channel
cause_recovered: Stored data was lost, so check what has already been done
card_from: From {name}
card_from_guests: From {name} (guest)
card_from_external: From {name} (another organisation)
card_in_dm: In a direct message
card_latest: "Latest: {text}"
card_why: "Why: {text}"
card_summary: "Summary: {text}"
card_route: "Route: {route}"
card_found: "Tools found:"
card_call: "Call: {name}"
card_draft: "Draft:"
card_draft_stale: "Draft, from before the latest message or edit:"
card_since: since {when}
card_waited: "{minutes} min so far"
card_closed: Closed
card_self_approved: "{name} approved their own request, as the only staff member."
take_over_button: Take over
hand_back_button: Hand back
resolve_button: Resolve
reply_button: Reply
approve_button: Approve
deny_button: Deny
send_button: Send
edit_button: Edit
drop_button: Drop
open_card_button: Open card
hand_to_menu: Give to a specialist
pass_menu: Pass to a colleague
form_title: Reply to the requester
form_label: Sent under your name
form_submit: Send
form_blank: Write a reply first.
reminder: "Still waiting for a person: {name}"
paged_again: "Needs a person again: {name}"
holder_reminder: "{name} is waiting for your reply."
passed_to_you: A thread from {name} was passed to you.
note_message: "{name} wrote:"
note_edit: "The requester edited a message:"
note_deleted: The requester deleted a message.
note_tool_result: "{name} finished after the AI was stopped:"
note_reply: "{name} replied to the requester:"
note_draft: "The AI's draft, not sent:"
note_history: "The conversation so far:"
note_arguments: "The call's arguments:"
note_unsent: "This reply could not be posted ({error}):"
note_file: "A file could not be copied here ({error}):"
note_approved: "{name} approved {call}:"
note_denied: "{name} denied {call}:"
note_trouble: "The AI stopped with a problem:"
claimed_by_writing: You have taken over this thread, and the AI is silent. Hand back or Resolve it from its card.
already_held: "{holder} has this thread."
out_of_date: That button is out of date, so nothing changed.
draft_outdated: The requester has edited their request, so nothing was sent. Read the card again.
request_changed: The requester has written since, so nothing ran. Read the card again before you approve.
cannot_hand_back: "The AI cannot answer this now, so nothing changed: it is paused, or not open to this requester."
staff_only: Only members of the support channel can do that.
not_staff: That person is not in the support channel, so the thread was not passed.
own_approval: You asked for this, so another staff member must approve it.
thread_gone: This thread is no longer stored.
run_unreadable: "A thread cannot be read from storage and needs a person: {link}"
home_waiting: Unassigned
home_yours: Mine
home_empty: Nothing here.
home_more: Next ({count} more)
paused: The AI is paused for {what}. New requests page staff. Undo it with /switchboard resume.
resumed: The AI is running for {what}.
whole_desk: the whole desk
status: "Paused: {what}."
nothing: nothing
usage: "Use /switchboard pause, resume, status, report, digest, knowledge, away, back, or handover @colleague [note]. To pause or resume one specialist, add one of: {agents}."
home_urgent: Urgent
home_overdue: Overdue
home_previous: Previous
priority_urgent: Urgent
priority_high: High priority
priority_normal: Normal priority
priority_low: Low priority
card_overdue: Overdue
card_due_first_response: First response due {when}
card_due_resolution: Resolution due {when}
card_snoozed: Snoozed until the requester writes
card_snoozed_until: Snoozed until {when}
card_selected: Offered to {member}
card_withheld: A direct message. Its text stays hidden until the requester chooses a queue.
card_moved: This request moved to another queue.
anonymous_requester: a requester
card_menu: More
card_menu_group: This request
draft_reply_menu: Draft reply
snooze_menu: Snooze
priority_menu: Set priority
move_menu: Move to queue
deny_menu: Deny with a reason
draft_pending: Drafting a reply from the conversation and the knowledge…
draft_ready: An AI draft. Check it and edit it before you send it.
draft_failed: The AI could not draft a reply. You can write one here.
form_confirm: Confirm
form_files: Files
form_colleague: Colleague
form_note: Note for staff
form_until: Until
form_until_hint: Leave this empty to snooze until the requester writes. A message from them ends any snooze.
form_priority: Priority
form_queue: Queue
form_shared_content: What the other queue may read
share_nothing: Only my note
share_request: The requester's latest message
share_conversation: The whole conversation
form_reason: The reason, which the AI reads and may tell the requester
form_blank_note: Write a note first. It is all that the other queue will read.
form_blank_reason: Give a reason first.
queue_only: Only members of this request's queue can do that.
not_queue_member: That person is not in this request's queue, so the thread was not passed.
approval_headline: "{requester} asks you to approve *{tool}*, with these arguments:"
approval_request_edited: They have since edited or deleted a message of their request. Check that they still want this.
approval_later_text: "They have since written, newest first:\n{text}"
approval_approved: "{approver} approved *{tool}*."
approval_denied: "{approver} denied *{tool}*."
approval_thread: In a thread from {name}
approval_reason: "Reason: {text}"
approval_withdrawn: The request to approve *{tool}* was withdrawn, so there is nothing to decide.
handover_usage: Use /switchboard handover @colleague [note], and select the colleague from the list. If a selected name is refused, update the Slack app from manifest.yml.
handover_done: "Threads passed to {colleague}: {count}."
handover_skipped: "Threads not passed, because you and {colleague} are not both in their queue: {count}."
now_away: You are away, so round robin skips you. Use /switchboard back when you return.
now_back: You are back, so round robin includes you.
