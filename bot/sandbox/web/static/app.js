import { getUserName, showError, state, subscribeToState } from "./client.js";
import { createElement as h, renderIcon, renderIfChanged } from "./dom.js";
import { renderModal } from "./modal.js";
import { Pane } from "./pane.js";

const getElement = (id) => document.getElementById(id);

const panes = [
  {
    listChannelIds: () => ["C0HELPDESK"],
    user: "U0REQUESTER",
    kind: "channel",
    purpose: "Anyone asks here",
    emptyText: "Ask anything. Each message starts a thread, and a specialist answers in it.",
  },
  {
    listChannelIds: () => [],
    user: "U0REQUESTER",
    kind: "im",
    purpose: "Direct message",
    emptyText: "Ask in private. Staff cannot open a DM, so they answer from its card.",
  },
  {
    listChannelIds: () => ["C0SUPPORT", ...(state.queue_channel_ids ?? [])],
    user: "U0STAFFA",
    kind: "group",
    purpose: "Staff are paged here",
    emptyText: "When a request needs a person, its card appears here.",
  },
  {
    listChannelIds: () => ["C0ROUTING"],
    user: "U0OPERATOR",
    kind: "group",
    purpose: "Ops see every decision",
    emptyText: "Each routing decision appears here, with its reason.",
  },
].map((options) => new Pane(options));

const requesterPanes = panes.slice(0, 2);
const paneButtons = panes.map((pane) => h("button", { onclick: () => showPane(pane) }));
const usedSuggestionLabels = new Set();

/** A phone shows only the active pane. A laptop shows three, so the requester's two panes share a column. */
function showPane(activePane) {
  panes.forEach((pane, index) => {
    pane.element.classList.toggle("active", pane === activePane);
    paneButtons[index].ariaPressed = pane === activePane;
    if (requesterPanes.includes(activePane) && requesterPanes.includes(pane)) {
      for (const element of [pane.element, paneButtons[index]]) element.classList.toggle("collapsed", pane !== activePane);
    }
  });
}

function showChannel(channelId, user) {
  const dmUser = Object.values(state.users).find(({ dm }) => dm === channelId);
  const pane = panes.find((pane) => (dmUser ? pane.kind === "im" : pane.listChannelIds().includes(channelId)));
  if (!pane) return showError("That conversation has no pane on this page.");
  showPane(pane);
  pane.selectChannel(channelId, dmUser?.id ?? user);
  return pane;
}

function openPermalink(path) {
  const [, channelId, seconds, microseconds] = path.match(/^\/archives\/(\w+)\/p(\d{10})(\d{6})/) ?? [];
  const pane = channelId && showChannel(channelId);
  if (pane && !pane.scrollToMessage(`${seconds}.${microseconds}`)) showError("That message was deleted, or is too old to show.");
}

async function runSuggestion({ label, user, channel, text, hint }) {
  const pane = showChannel(channel, user);
  if (!pane || (text && !(await pane.sendMessage(text)))) return;
  usedSuggestionLabels.add(label);
  getElement("hint").textContent = hint;
  renderPage();
}

function renderSuggestion(suggestion) {
  const { label, user, text } = suggestion;
  const isNext = suggestion === state.suggestions.find((other) => !usedSuggestionLabels.has(other.label));
  const progress = usedSuggestionLabels.has(label) ? "used" : isNext && "next";
  const title = text && `${getUserName(user)}: ${text}`;
  const onclick = () => runSuggestion(suggestion);
  return h("li", {}, h("button", { title, "data-key": label, "data-progress": progress, onclick }, label));
}

function renderPage() {
  for (const id of ["banner", "error"]) renderIfChanged(getElement(id), state[id], () => state[id]);
  getElement("tour").hidden = state.suggestions.length === 0;
  const suggestionState = [state.suggestions, [...usedSuggestionLabels]];
  renderIfChanged(getElement("suggestions"), suggestionState, () => state.suggestions.map(renderSuggestion));
  panes.forEach((pane, index) => {
    pane.render();
    renderIfChanged(paneButtons[index], pane.title, () => [renderIcon(pane.kind), pane.title]);
  });
  renderModal();
}

function mountPanes() {
  getElement("switcher").append(...paneButtons);
  getElement("panes").append(...panes.map((pane) => pane.element));
  showPane(panes[0]);
  openPermalink(location.pathname);
}

document.addEventListener("click", (event) => {
  const permalink = event.target.closest("a.permalink");
  if (!permalink) return;
  event.preventDefault();
  openPermalink(permalink.pathname);
});

subscribeToState(
  () => {
    renderPage();
    if (!getElement("panes").hasChildNodes()) mountPanes();
  },
  (isConnected) => {
    getElement("connection").classList.toggle("live", isConnected);
    renderIfChanged(getElement("connection"), isConnected, () => (isConnected ? "Live" : "Reconnecting"));
  },
);
