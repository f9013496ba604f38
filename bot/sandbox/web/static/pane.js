// One conversation, as one user sees it.

import { renderBlocks } from "./blocks.js";
import { getUserName, sendAction, state } from "./client.js";
import { createComposer } from "./composer.js";
import { createElement as h, reconcileChildren, renderIcon, renderIfChanged } from "./dom.js";
import { renderMessage } from "./message.js";

export class Pane {
  // Never evicted, so that a draft survives updates and changes of user.
  #threadsByTs = new Map();
  #messagesByTs = new Map();
  #isHomeOpen = false;
  #isPinnedToBottom = true;
  #lastScrollTop = 0;

  /** A pane of the kind "im" is the selected user's DM with the app, and has their App Home. */
  constructor({ listChannelIds, user, kind, purpose, emptyText }) {
    Object.assign(this, { listChannelIds, user, kind, selectedChannelId: listChannelIds()[0] });
    this.userMenu = h("select", { "aria-label": "Typing as", onchange: () => this.selectUser(this.userMenu.value) });
    this.composer = createComposer((text, files) => this.sendMessage(text, { files }), h("label.who", {}, "as", this.userMenu));
    this.messageList = h("div.list", { role: "log" });
    this.placeholder = h("div.empty", {}, renderIcon(kind), h("p", {}, emptyText));
    this.home = h("div.home.blocks", { tabindex: -1 });
    this.scroller = h("div.scroller", { onscroll: () => this.#handleScroll() }, this.messageList, this.home);
    [this.heading, this.tabs] = [h("h2"), h("div.tabs")];
    const header = h("header", {}, h("div", {}, this.heading, h("p", {}, purpose)), this.tabs);
    this.element = h("section.pane", {}, header, this.scroller, this.composer.form);
    const resizeObserver = new ResizeObserver(() => this.#scrollToBottom());
    resizeObserver.observe(this.messageList);
    resizeObserver.observe(this.scroller);
  }

  get channelId() {
    return this.kind === "im" ? state.users[this.user].dm : this.selectedChannelId;
  }

  get title() {
    return this.kind === "im" ? "Switchboard" : state.channels[this.channelId].name;
  }

  selectUser(user) {
    this.user = user;
    if (this.#isHomeOpen) sendAction("home", { user });
    this.render();
  }

  /** If `user` is not a member of the channel, its first member is selected. */
  selectChannel(channelId, user = this.user) {
    const members = state.channels[channelId].members.filter((id) => id !== state.bot);
    this.selectedChannelId = channelId;
    this.#isHomeOpen = false;
    this.#isPinnedToBottom = true;
    this.selectUser(members.includes(user) ? user : members[0]);
  }

  sendMessage(text, options = {}) {
    if (!options.thread_ts) {
      this.#isPinnedToBottom = true;
      this.#setHomeOpen(false);
    }
    return sendAction("send", { user: this.user, channel: this.channelId, text, ...options });
  }

  scrollToMessage(ts) {
    this.#setHomeOpen(false);
    const message = this.#messagesByTs.get(ts);
    if (!message?.isConnected) return false;
    this.#isPinnedToBottom = false;
    message.scrollIntoView({ block: "nearest" });
    message.focus({ preventScroll: true });
    message.animate({ backgroundColor: ["var(--highlight)", "transparent"] }, { duration: 2500, easing: "ease-in" });
    return true;
  }

  render() {
    const channel = state.channels[this.channelId];
    const name = this.kind === "im" ? this.title : `#${this.title}`;
    [this.element.ariaLabel, this.messageList.ariaLabel] = [name, `Messages in ${name}`];
    renderIfChanged(this.heading, name, () => [renderIcon(this.kind), this.title]);
    this.#renderTabs();
    const userIds = (this.kind === "im" ? Object.keys(state.users) : channel.members).filter((id) => id !== state.bot);
    renderIfChanged(this.userMenu, userIds, () => userIds.map((id) => h("option", { value: id }, getUserName(id))));
    this.userMenu.value = this.user;
    this.composer.setLabel(`Message ${name}`);

    const ephemerals = (state.ephemerals[this.user] ?? []).filter((message) => message.channel === this.channelId);
    const mergeEphemerals = (messages, threadTs) =>
      [...messages, ...ephemerals.filter((message) => message.thread_ts === threadTs)].sort((a, b) => (a.ts < b.ts ? -1 : 1));
    const threads = mergeEphemerals(channel.messages.filter((message) => !message.root)).map((parent) =>
      this.#renderThread(parent, mergeEphemerals(channel.threads[parent.ts] ?? [], parent.ts)),
    );
    reconcileChildren(this.messageList, threads.length ? threads : [this.placeholder]);

    const blocks = (this.#isHomeOpen && state.homes[this.user]?.blocks) || [];
    const activateControl = (control, value) => sendAction("activate", { user: this.user, view: "home", control, value });
    renderIfChanged(this.home, blocks, () => renderBlocks(blocks, activateControl));
    [this.messageList.hidden, this.home.hidden] = [this.#isHomeOpen, !this.#isHomeOpen];
  }

  #renderTabs() {
    const channelIds = this.listChannelIds();
    const renderTab = (label, isSelected, onclick) =>
      h("button", { "data-key": label, "aria-pressed": String(isSelected), onclick }, label);
    renderIfChanged(this.tabs, [channelIds, this.selectedChannelId, this.#isHomeOpen], () => {
      if (this.kind === "im") {
        return [false, true].map((isHome) =>
          renderTab(isHome ? "Home" : "Messages", isHome === this.#isHomeOpen, () => this.#setHomeOpen(isHome)),
        );
      }
      const renderChannelTab = (id) => renderTab(state.channels[id].name, id === this.channelId, () => this.selectChannel(id));
      return channelIds.length > 1 && channelIds.map(renderChannelTab);
    });
  }

  #setHomeOpen(isOpen) {
    const wasOpen = this.#isHomeOpen;
    this.#isHomeOpen = isOpen;
    this.selectUser(this.user);
    if (wasOpen !== isOpen) this.scroller.scrollTop = wasOpen ? this.scroller.scrollHeight : 0;
  }

  #renderThread(parent, replies) {
    if (parent.is_ephemeral) return this.#renderMessage(parent);
    if (!this.#threadsByTs.has(parent.ts)) this.#threadsByTs.set(parent.ts, this.#createThread(parent.ts));
    const thread = this.#threadsByTs.get(parent.ts);
    if (replies.length) thread.expand();
    thread.composer.setLabel(`Reply as ${getUserName(this.user)}`);
    reconcileChildren(thread.replyList, [...replies.map((reply) => this.#renderMessage(reply)), thread.composer.form]);
    reconcileChildren(thread.element, [this.#renderMessage(parent), thread.replyButton, thread.replyList]);
    return thread.element;
  }

  #createThread(ts) {
    const composer = createComposer((text, files) => this.sendMessage(text, { files, thread_ts: ts }));
    const replyList = h("div.replies", { hidden: true });
    const expand = () => ([replyButton.hidden, replyList.hidden] = [true, false]);
    const onclick = () => expand() && composer.textarea.focus();
    const attributes = { "aria-label": "Reply in thread", title: "Reply in thread", onclick };
    const replyButton = h("button.tool.reply-button", attributes, renderIcon("reply"));
    return { element: h("div.thread"), replyButton, replyList, composer, expand };
  }

  #renderMessage(message) {
    const { channel, ts, is_ephemeral: isEphemeral } = message;
    if (!this.#messagesByTs.has(ts)) this.#messagesByTs.set(ts, h("article.message", { tabindex: -1, "data-ephemeral": isEphemeral }));
    const activateControl = (control, value) => sendAction("activate", { user: this.user, channel, ts, control, value });
    // A new reply changes these fields, and must not close a menu that is open in the parent.
    const { thread_ts, reply_count, latest_reply, reply_users, ...visibleFields } = message;
    return renderIfChanged(this.#messagesByTs.get(ts), visibleFields, () => renderMessage(message, activateControl));
  }

  #handleScroll() {
    const { scrollHeight, scrollTop, clientHeight } = this.scroller;
    if (scrollHeight - scrollTop - clientHeight < 24) this.#isPinnedToBottom = true;
    else if (scrollTop < this.#lastScrollTop) this.#isPinnedToBottom = false;
    this.#lastScrollTop = scrollTop;
  }

  #scrollToBottom() {
    if (!this.#isPinnedToBottom || this.#isHomeOpen) return;
    this.scroller.scrollTop = this.scroller.scrollHeight;
    const replyComposer = document.activeElement.closest(".replies .composer");
    if (this.messageList.contains(replyComposer)) replyComposer.scrollIntoView({ block: "nearest" });
  }
}
