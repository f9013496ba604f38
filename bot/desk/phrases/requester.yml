# What requesters read.
announcement: "{team} now"
ai_label: AI answer · {team}
reviewed_label: AI answer · checked by {name}
staff_label: "{name} · support staff"
queue_staff_label: "{name} · {team}"
# In the notices below, {team} is queue_team in a DM of a queue other than the default, and otherwise default_team.
default_team: support team
queue_team: "{queue} team"
sources: "Sources: {sources}"
declined: Sorry, I can't help with that.
helped_button: This helped
not_helped_button: "No"
person_button: Talk to a person
thanks: Glad it helped.
offer_person: Sorry about that. Would you like a person to look at it?
person_called: I've called a person from the {team}. They will reply in this thread.
person_called_outage: I can't answer right now, so I've called a person from the {team}. You'll get a reply in this thread.
approval_requested: This needs approval, so I've asked a person from the {team}. I'll reply here once they decide.
people_back: The team is away at the moment, and back {when}.
nobody_reached: I couldn't reach anyone from the {team} yet. I'll keep trying, and tell you here.
already_called: The {team} already has this thread.
handed_back: The {team} has looked at this and handed it back to the AI assistant. Write here if you still need help.
closed: The {team} has closed this request. Write here if you still need help.
closed_unapproved: The {team} has closed this request without approving it, so it was not carried out. Write here if you still need help.
joined: I've added that to your open request. Replies are in its thread.
not_yours: These buttons belong to the person who asked.
home_requests: Your requests
home_no_requests: You have no requests yet. Send me a message to start one.
state_bot: With the AI assistant
state_waiting: Waiting for a person
state_human: With {holder}
state_resolved: Resolved
open_thread_button: Open thread
state_awaiting_approval: Waiting for approval
split_button: Make it a new request
continuation_root: "This continues your request privately. Replies are in this message's thread."
