// The client of the fake Slack: it receives a stream of states, and sends actions.

export const state = {};
// The server opens a user's form only in the tab that last acted as that user.
export const clientId = crypto.randomUUID();

export function subscribeToState(onState, onConnectionChange) {
  const stream = new EventSource("/page/state");
  stream.onerror = () => onConnectionChange(false);
  stream.onmessage = (event) => {
    Object.assign(state, JSON.parse(event.data));
    onConnectionChange(true);
    onState();
  };
}

/** Returns the response's body, or null after showing the error. */
export async function sendAction(action, payload) {
  try {
    const body = JSON.stringify({ ...payload, client_id: clientId });
    const response = await fetch(`/page/${action}`, { method: "POST", headers: { "Content-Type": "application/json" }, body });
    const result = await response.json();
    return response.ok ? result : showError(result.error);
  } catch {
    return showError("The sandbox did not respond. Is it still running?");
  }
}

let toastTimer;

export function showError(text) {
  const toast = document.getElementById("toast");
  toast.textContent = text;
  toast.togglePopover(true);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => toast.togglePopover(false), 6000);
  return null;
}

/** The content of each file in Base64, by name. */
export async function encodeFiles(files) {
  const encodeFile = (file) =>
    new Promise((resolve) => {
      const reader = new FileReader();
      reader.onload = () => resolve([file.name, reader.result.split(",")[1] ?? ""]);
      reader.readAsDataURL(file);
    });
  return Object.fromEntries(await Promise.all([...files].map(encodeFile)));
}

export const getUserName = (userId) => state.users[userId]?.name ?? (userId === "USLACKBOT" ? "Slackbot" : userId);

/** The path of a URL on the fake Slack itself, or null for any other. */
export const getLocalPath = (url) => (url?.startsWith(`${state.url}/`) ? url.slice(state.url.length) : null);
