# Save as knowledge.
save_answer_button: Save as knowledge
saved_answer_title: Save as knowledge
saved_answer_drafting: Drafting a question and an answer…
saved_answer_question: Question
saved_answer_answer: Answer
saved_answer_submit: Approve
saved_answer_review: Check that it is correct and names no person or account. AI agents will quote it to {audiences}.
saved_answer_private: Only the agents of {queue} will search it.
saved_answer_blank: Write some text.
saved_answer_limit: The desk has reached its limit of {limit} saved answers. Remove some first.
saved_answer_forbidden: Only members of this queue can do that.
saved_answer_gone: That answer, or the thread that it came from, has been removed.
saved_answer_saved: Saved. /switchboard knowledge lists it, to edit or remove.
saved_answer_removed: Removed. No agent will find it from now on.
saved_answer_edit_button: Edit
saved_answer_remove_button: Remove
saved_answer_remove_prompt: Agents will no longer find this answer. This cannot be undone.
saved_answer_cancel_button: Cancel
saved_answer_count: "Showing {shown} of {total} saved answers. To filter them: /switchboard knowledge WORDS"
