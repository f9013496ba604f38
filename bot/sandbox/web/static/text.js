// Renders Slack's three text formats: mrkdwn, Markdown (parsed by the server) and rich text.

import { createElement as h } from "./dom.js";
import { EMOJI } from "./emoji.js";
import { getLocalPath, getUserName, state } from "./client.js";

const unescapeText = (text) => text.replace(/&(amp|lt|gt);/g, (_, name) => ({ amp: "&", lt: "<", gt: ">" })[name]);
const renderMention = (text) => h("span.mention", {}, text);
const formatChannelName = (id) => `#${state.channels[id]?.name ?? "private-channel"}`;

export const replaceEmoji = (text) => text.replace(/:([a-z0-9_+-]+):/g, (source, name) => EMOJI.get(name) ?? source);
export const formatTime = (date) => date.toLocaleTimeString([], { hour: "numeric", minute: "2-digit" });

/** Only http(s) URLs become links. */
export function renderLink(url, label) {
  const path = getLocalPath(url);
  if (path?.startsWith("/archives/")) return h("a.permalink", { href: path, "data-key": path }, label);
  if (!/^https?:\/\//i.test(url)) return h("span", {}, label);
  return h("a", { href: url, target: "_blank", rel: "noopener noreferrer", "data-key": url }, label);
}

export function renderTextObject(object) {
  if (object.type === "mrkdwn") return renderMrkdwn(object.text);
  return object.emoji === false ? unescapeText(object.text) : replaceEmoji(unescapeText(object.text));
}

export function renderMrkdwn(text) {
  return text.split(/\n?```\n?([^]+?)\n?```\n?/).map((part, index) => {
    if (index % 2) return h("pre", {}, unescapeCode(part));
    return part.split(/\n?((?:^(?:>|&gt;).*\n?)+)/m).map((lines, quoted) => {
      if (quoted % 2 === 0) return renderInline(lines);
      return h("blockquote", {}, renderInline(lines.replace(/^(>|&gt;) ?/gm, "").trimEnd()));
    });
  });
}

const INLINE_PATTERN = /`([^`\n]+)`|<([^<>\n]+)>|(?<![\p{L}\p{N}])([*_~])(?=\S)((?:(?!\3).)+)\3(?![\p{L}\p{N}])/gu;
const TAGS_BY_MARKER = { "*": "strong", _: "em", "~": "s" };

function renderInline(text) {
  const nodes = [];
  let offset = 0;
  for (const match of text.matchAll(INLINE_PATTERN)) {
    const [source, literal, tokenBody, marker, content] = match;
    nodes.push(replaceEmoji(unescapeText(text.slice(offset, match.index))));
    if (literal) nodes.push(h("code", {}, unescapeCode(literal)));
    else nodes.push(tokenBody ? renderToken(tokenBody) : h(TAGS_BY_MARKER[marker], {}, renderInline(content)));
    offset = match.index + source.length;
  }
  return [...nodes, replaceEmoji(unescapeText(text.slice(offset)))];
}

const unescapeCode = (text) => unescapeText(text.replace(/<(?:mailto:[^<>|]+\|)?([^<>\s]+[:@][^<>\s]+)>/g, "$1"));

function renderToken(body) {
  const [target, ...rest] = unescapeText(body).split("|");
  const label = replaceEmoji(rest.join("|"));
  const [kind, ...parts] = target.split("^");
  if (target[0] === "@") return renderMention(`@${getUserName(target.slice(1))}`);
  if (target[0] === "#") return renderMention(formatChannelName(target.slice(1)));
  if (kind === "!date") return formatDate(new Date(parts[0] * 1000), parts[1] ?? "") ?? label;
  if (kind === "!subteam") return renderMention(label || `@${parts[0]}`);
  if (target[0] === "!") return h("span.mention.everyone", {}, `@${target.slice(1)}`);
  return /^[a-z]+:/i.test(target) ? renderLink(target, label || target) : `<${unescapeText(body)}>`;
}

function formatDate(date, format) {
  if (Number.isNaN(date.getTime())) return null;
  const days = Math.round((new Date(date).setHours(0, 0, 0, 0) - new Date().setHours(0, 0, 0, 0)) / 86_400_000);
  const minutes = Math.round((date - Date.now()) / 60_000);
  const relative = new Intl.RelativeTimeFormat([], { numeric: "auto" });
  return format.replace(/\{(\w+?)(_pretty)?\}/g, (source, name, pretty) => {
    if (pretty && Math.abs(days) <= 1) return relative.format(days, "day");
    if (name === "ago") return minutes ? relative.format(minutes, "minute") : "just now";
    if (name === "time") return formatTime(date);
    if (name === "time_secs") return date.toLocaleTimeString();
    const dateStyle = { date: "long", date_short: "medium", date_long: "full", date_num: "short" }[name];
    return dateStyle ? date.toLocaleDateString([], { dateStyle }) : source;
  });
}

export function renderMarkdown(node) {
  const children = node.children.map(renderMarkdown);
  switch (node.type) {
    case "text":
      return replaceEmoji(node.text);
    case "softbreak":
      return h("br");
    case "code_inline":
      return h("code", {}, unescapeText(node.text));
    case "fence":
    case "code_block":
      return h("pre", {}, unescapeText(node.text.trimEnd()));
    case "link":
    case "image":
      return renderLink(node.attrs.href ?? node.attrs.src, children);
    case "heading":
      return h("h3", {}, children);
    case "table":
      return h("div.table", {}, h("table", {}, children));
    default:
      return node.tag ? h(node.tag, { start: node.attrs.start, align: node.attrs.style?.split(":")[1] }, children) : children;
  }
}

const SPAN_STYLES = { bold: "strong", italic: "em", strike: "s", code: "code" };

export function renderRichText(node) {
  const children = node.elements?.map(renderRichText);
  switch (node.type) {
    case "rich_text_list":
      return h(node.style === "ordered" ? "ol" : "ul", {}, children.map((child) => h("li", {}, child)));
    case "rich_text_quote":
      return h("blockquote", {}, children);
    case "rich_text_preformatted":
      return h("pre", {}, children);
    case "link":
      return renderLink(node.url, node.text ?? node.url);
    case "user":
      return renderToken(`@${node.user_id}`);
    case "channel":
      return renderToken(`#${node.channel_id}`);
    case "usergroup":
      return renderToken(`!subteam^${node.usergroup_id}`);
    case "broadcast":
      return renderToken(`!${node.range}`);
    case "emoji":
      return replaceEmoji(`:${node.name}:`);
    case "date":
      return formatDate(new Date(node.timestamp * 1000), node.format);
    case "text": {
      const styles = Object.keys(SPAN_STYLES).filter((style) => node.style?.[style]);
      return styles.reduce((inner, style) => h(SPAN_STYLES[style], {}, inner), node.text);
    }
    default:
      return h("div", {}, children);
  }
}
