# A help desk for a small software product. Only model, channels, start and each agent's instructions are required.
model: gpt-6-sol

channels:
  help: ["#help"]        # every new message here is a request, as are DMs and mentions
  support: "#support"    # private; pages land here, and its members are the staff
  dashboard: "#routing"  # private; routing decisions land here

sla:  # in working time; staff are warned before a breach
  first_response: {urgent: 15m, normal: 4h}

queues:
  people:
    channel: "#people"  # private; its members are this queue's staff
    private: true       # other staff and the dashboard see nothing of its requests

start: triage

agents:
  triage:
    instructions: >
      Pick the team for the request and transfer at once. If you cannot tell what is wanted,
      ask one short question. If no team fits, escalate.
    handoffs: [billing, technical, accounts, people]
    examples: examples/triage.txt  # messages that the router leaves to triage

  billing:
    name: Billing team
    description: Invoices, charges, refunds, plans and payment methods.
    instructions: >
      Be concise. Look an invoice up before you say anything about it.
      Refund only when the requester asks and the refund policy allows it.
    tools: [tools.lookup_invoice, tools.issue_refund]
    handoffs: [accounts]
    knowledge: knowledge/billing
    examples: examples/billing.txt

  technical:
    name: Technical team
    description: Errors, outages, syncing, the API and integrations.
    instructions: Check the service status first. Give numbered steps, and escalate if they do not help.
    tools: [tools.service_status]
    handoffs: [accounts]
    knowledge: knowledge/technical
    examples: examples/technical.txt

  accounts:
    name: Accounts team
    description: Signing in, passwords, two-factor codes, members, roles and access to applications.
    instructions: Never ask for a password or a code. Escalate anything that looks like a stolen account.
    tools: [tools.lookup_account, tools.grant_access]
    knowledge: knowledge/accounts
    examples: examples/accounts.txt

  people:
    name: People team
    description: Leave, salary, benefits and concerns about colleagues.
    instructions: Answer from the policy pages. Escalate every complaint about a person at once.
    queue: people
    knowledge: knowledge/people
    examples: examples/people.txt
