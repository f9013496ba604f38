import { renderBlocks } from "./blocks.js";
import { createElement as h } from "./dom.js";
import { getUserName, state } from "./client.js";
import { renderLink, renderMrkdwn, formatTime, replaceEmoji } from "./text.js";

const AVATAR_COLOUR_COUNT = 6;

export function renderMessage(message, activateControl) {
  const name = message.username ?? getUserName(message.user);
  // A typed message repeats its text as a block, but only the text has the *bold* and `code` that was typed.
  const hasBlocks = message.blocks.length > 0 && !message.client_msg_id;
  const byline = [
    h("b", {}, name),
    message.bot_id && h("span.badge", {}, "App"),
    h("time", {}, formatTime(new Date(message.ts * 1000))),
    message.edited && h("small", {}, "(edited)"),
    message.pinned_to && h("small.pinned", {}, "📌 Pinned"),
    message.is_ephemeral && h("small", {}, "Only visible to you"),
  ];
  const body = [
    hasBlocks ? renderBlocks(message.blocks, activateControl) : message.text && h("div.text", {}, renderMrkdwn(message.text)),
    message.attachments?.map(renderAttachment),
    message.files?.map(renderFile),
    message.reactions?.length && h("div.actions", {}, message.reactions.map(renderReaction)),
  ];
  return [renderAvatar(message, name), h("div.content", {}, h("div.byline", {}, byline), h("div.blocks", {}, body))];
}

function renderAvatar(message, name) {
  if (message.user === state.bot && !message.username) return h("img.avatar", { src: "/static/icon.svg", alt: "" });
  const initials = name.split(" ", 2).map((word) => [...word][0]);
  const userIndex = Object.values(state.users).findIndex((user) => name.startsWith(user.name));
  return h("span.avatar", { "data-colour": userIndex % AVATAR_COLOUR_COUNT, "aria-hidden": "true" }, initials);
}

function renderAttachment({ author_name: author, title, text, from_url: url }) {
  const heading = title ?? author;
  return h("blockquote.text", {}, heading && h("div", {}, h("b", {}, renderLink(url, heading))), text && renderMrkdwn(text));
}

function renderFile(file) {
  const href = `/page/files/${file.id}`;
  if (/^image\/(png|jpeg|gif|webp)$/.test(file.mimetype)) {
    return h("a", { href, target: "_blank" }, h("img.picture", { src: href, alt: file.title }));
  }
  return h("a.chip", { href, download: file.name }, `📄 ${file.name}`);
}

const renderReaction = ({ name, count }) => h("span.reaction", { title: `:${name}:` }, replaceEmoji(`:${name}:`), ` ${count}`);
