display_information:
  name: Switchboard
  description: A help desk. AI specialists answer, and people take over when they cannot.
  background_color: "#1f3a5f"
features:
  app_home:
    home_tab_enabled: true
    messages_tab_enabled: true
    messages_tab_read_only_enabled: false
  bot_user:
    display_name: Switchboard
    always_online: true
  slash_commands:
    - command: /switchboard
      description: Hand over your threads, go away, see a report, or pause the AI
      usage_hint: handover @colleague [note] | away | back | report | digest | pause | resume | status
      should_escape: true
oauth_config:
  scopes:
    bot:
      - app_mentions:read
      - channels:history
      - channels:read
      - chat:write
      - chat:write.customize  # a staff reply carries its writer's name
      - commands
      - files:read
      - files:write
      - groups:history
      - groups:read
      - im:history
      - im:read
      - im:write  # optional: DMs to approvers, and private queues
      - mpim:history
      - mpim:read
      - pins:write
      - reactions:write
      - usergroups:read  # optional: approvers named by user group
      - users:read
      - users:read.email  # optional: approvers named by email, and ctx.app.email
settings:
  event_subscriptions:
    bot_events:
      - app_home_opened
      - app_mention
      - member_joined_channel
      - member_left_channel
      - message.channels
      - message.groups
      - message.im
      - message.mpim
  interactivity:
    is_enabled: true
  socket_mode_enabled: true
