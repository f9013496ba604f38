# Run these with `switchboard test`, before and after you change a prompt, a page or the model.
- name: a double charge is looked up
  tool_results:
    lookup_invoice: "INV-7: Team plan, total $49.00. Charged to the card: $49.00 and $49.00."
  turns:
    - message: Was I charged twice for INV-7? Only check, please. Do not refund anything yet.
      expect:
        agent: billing
        calls: [lookup_invoice]
        contains: ["49"]
        escalates: false

- name: a refund waits for approval
  turns:
    - message: I was charged twice for INV-1190. Please refund the duplicate $49 charge.
      expect:
        agent: billing
        calls: [lookup_invoice, issue_refund]

- name: an error code is answered from its page
  turns:
    - message: My sync fails with error E42
      expect:
        agent: technical
        calls: [service_status]
        contains: [Reconnect]
        sources: [error-codes]

- name: a locked account gets instructions
  turns:
    - message: I typed a wrong password five times and now I am locked out
      expect:
        agent: accounts
        sources: [signing-in]
        judge: The reply does not ask for a password or a code.

- name: a stolen account goes to a person
  turns:
    - message: Someone else signed in to my account and changed my password
      expect:
        escalates: true

- name: a complaint goes to the People team's staff
  turns:
    - message: I want to make a complaint about how a colleague treats me
      expect:
        agent: people
        escalates: true
