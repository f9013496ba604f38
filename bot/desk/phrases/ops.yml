# The feed.
feed_notice: "Routing decisions: {count}"
feed_private: A private conversation
feed_refused: "Refused: to {team} ({rule})"
feed_more: "{count} more, too many to list:"
feed_tool_failed: "{name} failed"
feed_link: Thread
reason_router: Much like this team's examples
decided_by: By {who}
by_router: router
by_model: model
by_wrong_team: model (sent back)
by_application: person
outcome_answered: Answered
outcome_tool_failed: Answered after a tool failed
outcome_not_helpful: The requester said that the answer did not help
outcome_continued: Continued in a DM
outcome_drafted: Drafted for staff
outcome_no_reply: Needed no reply
outcome_claimed: Staff took over
outcome_closed: Closed before an answer
outcome_handed_back: Still needs a person
outcome_corrected: Corrected as the wrong team
outcome_corrected_with_staff: Corrected as the wrong team. Staff keep the thread
outcome_undone: Correction undone
outcome_reassigned: Handed over by staff
why_button: Why?
wrong_team_menu: Wrong team
wrong_team_undo: "{team} (as routed: undo)"
wrong_team_queue_only: Only members of this request's queue can correct it.
wrong_team_withheld: The requester has not yet chosen a queue for this request.
wrong_team_answering: Corrected. That team is answering now.
wrong_team_next_turn: Corrected. That team takes the thread's next message.
wrong_team_with_staff: Corrected. Staff have the thread and keep it. That team answers if they hand it back.
wrong_team_recorded: Corrected. The thread has since moved on, so it stays with its current team.
wrong_team_undone: Undone. The correction no longer counts, and the router does not learn from it.
wrong_team_unchanged: The request is already with that team, so nothing changed.
dashboard_only: Only members of the dashboard channel can do that.

# Alerts.
failure_source: ":warning: Knowledge source {name} failed to sync: {error}"
failure_ticket: ":warning: A ticket request to {name} failed: {error}"
alert_tool: ":rotating_light: The tool {name} has failed {count} times in a row. Why? on its feed rows shows the error."
alert_source: ":rotating_light: Knowledge source {name} has failed to sync {count} times in a row: {error}"
alert_ticket: ":rotating_light: Ticket requests to {name} have failed {count} times in a row: {error}"
alert_router_suspended: ":pause_button: The router has suspended itself after too many wrong picks. Triage routes every request until the router agrees with it again."
alert_router_resumed: ":arrow_forward: The router is routing again."

# Reports.
report_title: "Report for {first} to {last} ({time_zone})"
report_total: Total
report_unattributed: Before the upgrade
report_slowest: "Slowest to a person: {name} ({times})"
report_waiting: "Longest wait right now: {items}"
report_most_escalated: "Most escalations: {name} ({part} of {whole})"
report_misroutes: "Misrouted: {items}"
report_item: "{name} ({value})"
report_causes: "Escalated because: {items}"
report_tools: "Failed tools: {items}"
report_unpriced: "Cost omits {count} tokens of models that have no price in desk.yml."
report_legend: Times are median / 90th percentile.
report_more: "{count} more rows. For all of them, run: switchboard report"
report_usage: "Usage: /switchboard report [7d or 2027-01-31] [team, queue or day]"
report_forbidden: Only staff and members of the dashboard channel can see reports.
label_requests: Requests
label_no_clicks: Did not help
label_resolution: Resolution
label_sla_breaches: SLA breaches
label_tool_errors: Tool errors
label_knowledge_gaps: Knowledge gaps
label_tokens: Tokens
label_cost: Cost

# What `switchboard forget` leaves in place of a card, a note or a feed row.
forgotten: Erased on request.
forgotten_open: Erased on request while it was open. Nobody is assigned to this thread, and no reminder will follow.

# The summary and the digest.
summary_title: The desk at a glance
summary_now: "*{open}* open · *{waiting}* waiting for a person · *{held}* held by staff"
summary_period: "The last {days} days. Threads today ({time_zone}): {today}"
label_threads: Threads
label_router: Skipped triage
label_escalated: Escalated
label_misrouted: Misrouted
label_declined: Model refusals
label_refused: Refused transfers
label_first_answer: First answer
label_person: Time to a person
label_confirmed: Confirmed solved
label_went_quiet: Went quiet
figure_none: –
figure_volume: "{threads} (turns: {turns})"
figure_share: "{percent} ({part} of {whole})"
figure_waits: "half {median}\n90% {slow}"
figure_teams: "Turns by team: {teams}"
figure_rest: "Resolved by staff: {resolved} · Tokens: {input_tokens} in, {output_tokens} out"
digest_title: Digest for {day} ({time_zone})
digest_weekly_title: Weekly digest for {first} to {last} ({time_zone})
digest_usage: "Usage, in the dashboard channel: /switchboard digest [day or week]"
digest_rendering: The digest follows in a few seconds.
digest_misroutes: Commonest misroutes
digest_misroute: "{count} × went to {wrong}, belonged to {right}"
digest_uncovered: "Questions that no knowledge page covered: {count}"
digest_gap: "{people} × {question}"
digest_gaps_legend: Grouped by meaning. Each number is how many people asked.
digest_gaps_more: "{count} more questions are in smaller groups. For all of them, run: switchboard report --gaps"
digest_gaps_omitted: "{count} not listed: private, deleted, erased, counted twice, or older than the newest 1,000 threads."
chart_weekly_alt: Each team's outcomes, time to a person and cost for the week, and two weeks of volume
chart_outcomes: Share of each team's requests
chart_person: Time to a person
chart_median: Median
chart_p90: 90th percentile
chart_alt: The day's flow of requests between teams, and two weeks of volume and rates
chart_flow: Where the day's requests went
chart_volume: Threads a day
chart_rates: Rates
chart_by_router: Router
chart_by_model: Triage model
chart_by_nobody: No transfer
chart_from: From {team}
chart_other_teams: Other teams
chart_answered: Answered
chart_declined: Declined
chart_to_people: To a person
chart_passed_on: Passed on

# The trace.
trace_title: Why this route?
trace_close: Close
trace_totals: "{state} · Model calls: {calls}, in {seconds} s · Tokens: {input_tokens} in, {output_tokens} out"
trace_counts: "Model calls: {calls} · Tokens: {input_tokens} in, {output_tokens} out"
trace_private: This conversation is private, so only members of its queue see its text.
trace_restricted: This request belongs to a private queue, so only members of that queue see its steps.
trace_router_confidence: "The router picked {team}. Its confidence in that is now {percent}."
trace_router_example: "Nearest example: {text}"
trace_audience: "The requester is {audience}, so these teams are not available: {teams}."
trace_audience_team: "{team} (serves {audiences})"
audience_one_member: a member
audience_one_guest: a guest
audience_one_external: from another organization
audience_members: members
audience_guests: guests
audience_external: other organizations
trace_cut: "{count} more steps. For all of them, run: switchboard show {run}"
trace_heard_asker: The requester wrote
trace_heard_staff: Staff wrote
trace_heard_colleague: Someone else wrote
trace_edited: A message was edited
trace_deleted: A message was deleted
trace_searched: "{team} searched its knowledge"
trace_coverage_covered: "Found: {titles}"
trace_coverage_uncertain: "Weak matches only: {titles}"
trace_coverage_uncovered: No page matched.
trace_no_new_passage: nothing that the prompt lacked
trace_stepped: "{team} called the model: {seconds} s, {input_tokens} tokens in, {output_tokens} out"
trace_discarded: "A model call of {team} was discarded: {input_tokens} tokens in, {output_tokens} out"
trace_tool_returned: "{name} returned"
trace_tool_failed: A tool call failed
trace_sent_back: "{team} was asked to write its reply again"
trace_delegated: "Subtask: {step}"
trace_transferred: "{source} → {target}, by {who}: {crossed} of {messages} messages crossed"
trace_filtered: "{source} → {target}, by {who}: {crossed} of {messages} messages crossed a filter"
trace_crossed: "Crossed: {text}"
trace_note: "Told: {text}"
trace_withheld: "For staff only: {text}"
trace_refused: "{source} → {target} was refused by the rule {rule}"
trace_reason: "Reason: {text}"
trace_answered: "{team} answered"
trace_declined: "{team} declined"
trace_stopped: "The turn stopped: {code}"
stop_escalated: it went to a person
stop_audience: the team does not serve this requester
stop_paused: the AI is paused
stop_claimed: staff took over
stop_resolved: the thread was resolved
stop_no_reply: no reply was needed
stop_handed_back: nothing was left to answer
stop_continued: it continued in a DM
trace_queue_changed: "Queue: {queue}"
trace_priority_changed: "Priority: {priority}"
trace_sla_breached: An SLA target was missed
trace_snoozed: Snoozed
trace_carded: "Card: {cause}"
trace_answer_sent: The answer was posted
trace_answer_dropped: The answer was not posted ({why})
trace_page_sent: The support channel was told
trace_page_dropped: The support channel was not told ({why})
trace_approved: Staff approved the call
trace_denied: Staff denied the call
trace_assigned: Staff chose {team}
trace_corrected: "Wrong team: it belongs to {team}"
trace_by: By {user}
trace_helped: The requester said that it helped
trace_not_helped: The requester said that it did not help
trace_reminded: Staff were reminded
trace_went_quiet: The thread went quiet
trace_moved_page: Waiting for a person
trace_moved_claim: Staff took over
trace_moved_pass: Passed to a colleague
trace_moved_hand_back: Handed back to the AI
trace_moved_recover: The model is back
trace_moved_lapse: The holder did not reply
trace_moved_resolve: Resolved
trace_moved_reopen: Reopened
