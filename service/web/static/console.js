// Buttons that call the API, and parts of a page that keep themselves up to date.
"use strict";

const REFRESH_MS = 2000;
const notice = document.getElementById("notice");
const served = new WeakMap();
let noticeIsOfLink = false;

function tell(text, isOfLink = false) {
  notice.textContent = text ? text[0].toUpperCase() + text.slice(1) : "";
  notice.hidden = !text;
  noticeIsOfLink = isOfLink;
}

function remember(part) {
  for (const one of [part, ...part.querySelectorAll(":scope > [id]")]) served.set(one, one.outerHTML);
}

// Rows that did not change stay, with their pictures and any choice that was begun in them.
function update(old, fresh) {
  const isInUse = old.contains(document.activeElement) && document.activeElement.matches("select");
  if (served.get(old) === fresh.outerHTML || isInUse) return;
  remember(fresh);
  for (const row of fresh.querySelectorAll(":scope > [id]")) {
    const same = document.getElementById(row.id);
    if (same && served.get(same) === served.get(row)) row.replaceWith(same);
  }
  old.replaceWith(fresh);
  document.dispatchEvent(new Event("refreshed"));
}

let latest = 0;
async function refresh() {
  const number = ++latest;
  const answer = await fetch(location.href).catch(() => null);
  if (answer?.status === 401) return location.reload();
  if (!answer?.ok) return tell("The service does not answer, so this page may be out of date.", true);
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  if (number !== latest) return;
  if (noticeIsOfLink) tell("");
  const reloadOn = (root) => root.querySelector("[data-reload-on]")?.dataset.reloadOn;
  if (reloadOn(page) !== reloadOn(document)) return location.reload();
  for (const old of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(old.id);
    if (fresh) update(old, fresh);
  }
}

async function post(url, body) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body };
  const answer = await fetch(url, options).catch(() => null);
  const failure = answer?.ok ? null : await answer?.json().catch(() => null);
  tell(answer?.ok ? "" : failure?.detail ?? "The service does not answer, so nothing was changed.");
  document.activeElement.closest("form[data-post]") && document.activeElement.blur();
  await refresh();
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button[data-post]");
  if (button) post(button.dataset.post, button.dataset.body);
  if (target === notice) tell("");
});
document.addEventListener("submit", (event) => {
  if (!event.target.dataset.post) return;
  event.preventDefault();
  post(event.target.dataset.post, JSON.stringify(Object.fromEntries(new FormData(event.target))));
});
document.addEventListener("change", ({ target }) => {
  if (target.matches("[data-submit-on-change] select")) target.form.submit();
});

const live = document.querySelectorAll("[data-live]");
live.forEach(remember);
async function keepFresh() {
  if (!document.hidden) await refresh().catch(() => null);
  setTimeout(keepFresh, REFRESH_MS);
}
if (live.length) setTimeout(keepFresh, REFRESH_MS);
